"""A folder of images with a subfolder for each class."""

import copy
import functools
import hashlib
import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from syclone._core import Error, InputError
from syclone.data.fingerprints import spread_within_budget
from syclone.data.pixels import (
    Range,
    choose_range,
    decode,
    has_image_suffix,
    is_image,
    kind_of,
    pillow,
)
from syclone.graph import TensorInfo
from syclone.tensor import numpy_dtype

_DEFAULT_SIDE = 224
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow.

#: Floats past it mark pixels without data.
_LARGEST_PIXEL = 1e30

#: Pictures that Pillow reads only with a plugin, or not at all.
_OTHER_PICTURES = frozenset(".arw .avif .cr2 .cr3 .dcm .exr .hdr .heic .heif .jxl .nef".split())


def _is_shown(path: Path) -> bool:
    """Systems and editors leave files and folders of their own among the images."""
    name = path.name.lower()
    return not name.startswith(".") and name not in ("__macosx", "thumbs.db", "desktop.ini")


def _walk(folder: Path, outer: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Its files, in the order of their paths. Follows links, but not in a circle."""
    real = folder.resolve()
    if real not in outer:
        for path in sorted(filter(_is_shown, folder.iterdir())):
            yield from _walk(path, (*outer, real)) if path.is_dir() else [path]


def _is_sample(path: Path) -> bool:
    if has_image_suffix(path):
        if not path.is_file():
            raise InputError(
                f"cannot read the image '{path}': it is a broken link, or no regular file"
            )
        return True
    if path.is_file() and is_image(path):
        return True
    if path.suffix.lower() in _OTHER_PICTURES:
        raise InputError(f"Pillow cannot read the image '{path}': convert it, or register a plugin")
    return False


def _extremes(path: Path) -> tuple[str, float, float] | None:
    """The kind, the least and the greatest of an image's pixels, if they are deep."""
    try:
        pixels = decode(path)
    except InputError:
        return None  # Reading it for a batch will tell.
    if not isinstance(pixels, np.ndarray):
        return None
    least, most = float(pixels[..., :3].min()), float(pixels[..., :3].max())
    if not -_LARGEST_PIXEL < least <= most < _LARGEST_PIXEL:
        raise InputError(
            f"the image '{path}' has pixels from {least:g} to {most:g}, which leave its scale "
            "open: fill those that have no data, or give the range from black to white"
        )
    return kind_of(pixels), least, most


class ImageFolder:
    """Images as `info` takes them, with their channels first or last, and their classes' numbers.

    Classes are numbered in the order of their names, or of `classes`. An image is turned upright,
    cropped about its centre and resized to the input's size, or where that is open to `size`.
    Floats are scaled to [0, 1], less `mean` and over `std`, which have one number or one a channel.
    For pixels of over 8 bits, `pixel_range` gives the values of black and white. By default they
    follow from the extremes of the whole folder.
    """

    def __init__(
        self,
        root: Path | str,
        info: TensorInfo,
        *,
        classes: Sequence[str] | None = None,
        size: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        pixel_range: Sequence[float] | None = None,
    ) -> None:
        shape = info.shape
        if len(shape) != 4 or not {shape[1], shape[3]} & {1, 3}:
            raise InputError(
                f"input '{info.name}' has the shape {shape}: expected images of 1 or 3 channels"
            )
        if info.dtype in ("bool", "int8"):
            raise InputError(
                f"input '{info.name}' is {info.dtype}, which cannot hold pixels up to 255"
            )
        self._root, self._info = Path(root), info
        self._is_planar = shape[1] in (1, 3)
        self._channels = int(shape[1 if self._is_planar else 3] or 0)
        self._files = self._list_files()
        self._reference: ImageFolder | None = None  #: Whose scale it takes.
        given = {"classes": classes, "size": size, "mean": mean, "std": std}
        given["pixel_range"] = pixel_range
        self._given = {name: value for name, value in given.items() if value is not None}
        self._configure(**self._given)

    def _list_files(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        skipped: list[Path] = []
        try:
            for entry in sorted(filter(_is_shown, self._root.iterdir())):
                if entry.is_dir():
                    files[entry.name] = []
                    for path in _walk(entry):
                        (files[entry.name] if _is_sample(path) else skipped).append(path)
                elif has_image_suffix(entry) or not entry.exists():
                    skipped.append(entry)
        except OSError as error:
            raise InputError(f"cannot read '{error.filename}': {error.strerror}") from error
        if not any(files.values()):
            raise InputError(f"'{self._root}' has neither .npy files nor folders of images")
        if skipped:
            warnings.warn(
                f"{len(skipped)} file(s) are left out, as they are no images in a class's folder: "
                + ", ".join(repr(str(path)) for path in skipped[:3])
                + ", ..." * (len(skipped) > 3),
                stacklevel=3,
            )
        return files

    def _configure(
        self,
        classes: Any = None,
        size: Any = None,
        mean: Any = (0,),
        std: Any = (1,),
        pixel_range: Any = None,
    ) -> None:
        self.classes: list[str] = list(self._files if classes is None else classes)
        if unknown := [name for name in self._files if name not in self.classes]:
            raise InputError(
                f"'{self._root}' has the classes {unknown}, which are not among {self.classes}"
            )
        self._samples = [
            (path, label)
            for label, name in enumerate(self.classes)
            for path in self._files.get(name, ())
        ]
        sides = self._info.shape[2:] if self._is_planar else self._info.shape[1:3]
        height, width = (side if isinstance(side, int) else size or _DEFAULT_SIDE for side in sides)
        self._size = width, height
        self._mean, self._std = np.array(mean, np.float32), np.array(std, np.float32)
        if not {self._mean.size, self._std.size} <= {1, self._channels} or not self._std.all():
            raise Error(f"mean and std must have 1 or {self._channels} numbers, and std no zero")
        if "float" not in self._info.dtype and (self._mean.any() or (self._std != 1).any()):
            raise Error(f"input '{self._info.name}' takes integers, and so no mean and std")
        #: Black and white, for the deep "integer" and "float" images that have been read.
        self.ranges: dict[str, Range] = {}
        self._range: Range | None = None
        if pixel_range is not None:
            if len(pixel_range) != 2 or not 0 < pixel_range[1] - pixel_range[0] < math.inf:
                raise Error(f"the pixel range is {pixel_range}: expected two rising numbers")
            self._range = float(pixel_range[0]), float(pixel_range[1])
        self._settings = {
            "classes": self.classes,
            "size": size,
            "mean": mean,
            "std": std,
            "pixel_range": pixel_range,
        }

    def like(self, other: "ImageFolder") -> Self:
        """A copy that takes from `other` each option that this folder was not given."""
        if other is self:
            return self
        twin = copy.copy(self)
        twin._reference = other._reference or other
        twin._configure(**other._settings | self._given)
        return twin

    def __len__(self) -> int:
        return len(self._samples)

    def fingerprint(self) -> str:
        """A hash of the options, of each file's name, class and size, and of sampled contents."""
        options = self._size, self._mean.tolist(), self._std.tolist(), self._range
        digest = hashlib.sha256(repr(options).encode())
        try:
            sizes = [path.stat().st_size for path, _ in self._samples]
            for (path, label), size in zip(self._samples, sizes, strict=True):
                digest.update(b"%s\0%d %d\0" % (bytes(path.relative_to(self._root)), label, size))
            for index in spread_within_budget(len(sizes), sum(sizes)):
                digest.update(self._samples[index][0].read_bytes())
        except OSError as error:
            raise InputError(f"cannot read '{error.filename}': {error.strerror}") from error
        return digest.hexdigest()

    @functools.cached_property
    def _measured_ranges(self) -> dict[str, Range]:
        """The range of each kind of deep image. It is lazy, since it decodes every file."""
        with ThreadPoolExecutor(4, "syclone-reader") as pool:
            paths = [path for path, _ in self._samples]
            found = [extremes for extremes in pool.map(_extremes, paths) if extremes]
        return {
            kind: choose_range(
                kind,
                min(least for each, least, _ in found if each == kind),
                max(most for each, _, most in found if each == kind),
            )
            for kind in sorted({kind for kind, _, _ in found})
        }

    def _scale(self, pixels: NDArray[Any]) -> NDArray[np.float32]:
        """Brings deep pixels to [0, 1]. Only a range that was given cuts any off."""
        kind = kind_of(pixels)
        black, white = self.ranges[kind] = (
            self._range
            or (self._reference or self)._measured_ranges.get(kind)
            or self._measured_ranges[kind]
        )
        colours = (pixels[..., :3].astype(np.float64) - black) / (white - black)
        if self._range:
            colours = colours.clip(0, 1)
        if pixels.shape[2] == 4:
            colours = 1 - (1 - colours) * (pixels[..., 3:] / np.iinfo(pixels.dtype).max)
        if colours.shape[2] > self._channels:
            colours = colours @ _LUMA[:, None]
        return np.asarray(colours, np.float32)

    def _fit(self, image: Any) -> NDArray[Any]:
        bilinear = pillow().Image.Resampling.BILINEAR
        return np.atleast_3d(np.asarray(pillow().ImageOps.fit(image, self._size, bilinear)))

    def _load(self, path: Path) -> NDArray[Any]:
        """Decodes and resizes one image, on a scale where white is 255."""
        image = decode(path)
        if not isinstance(image, np.ndarray):
            return self._fit(image.convert("L" if self._channels == 1 else "RGB"))
        planes = self._scale(image).transpose(2, 0, 1)
        if not np.isfinite(planes).all():
            raise InputError(f"the image '{path}' has pixels that are NaN or infinite")
        return np.dstack([255 * self._fit(pillow().Image.fromarray(plane)) for plane in planes])

    def read(self, indices: NDArray[np.int64]) -> tuple[dict[str, Any], Any]:
        """Decodes the samples with these numbers into a batch, and gives their labels."""
        samples = [self._samples[index] for index in indices]
        images: NDArray[Any] = np.empty((len(samples), *self._size[::-1], self._channels), "f")
        for place, (path, _) in zip(images, samples, strict=True):
            place[...] = self._load(path)
        if "float" in self._info.dtype:
            images = (images / np.float32(255) - self._mean) / self._std
        else:
            images = images.round().clip(0, 255)
        if self._is_planar:
            images = images.transpose(0, 3, 1, 2)
        feeds = {self._info.name: np.ascontiguousarray(images, numpy_dtype(self._info.dtype))}
        return feeds, np.array([label for _, label in samples], np.int64)
