"""A folder of images with a subfolder for each class."""

import copy
import functools
import hashlib
import math
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from syclone._core import Error, InputError
from syclone.data.fingerprints import spread_within_budget
from syclone.data.image_files import list_images
from syclone.data.pixels import Range, choose_range, decode, kind_of, pillow
from syclone.data.preparation import Preparation, random_box, read_preparation
from syclone.generation.folder import Source, open_companions
from syclone.graph import TensorInfo
from syclone.tensor import numpy_dtype

_MOST_THREADS = 16
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow.

#: Floats past it mark pixels without data.
_LARGEST_PIXEL = 1e30

#: So that one thread measures a folder's pixels, and the others wait for it.
_measuring = threading.Lock()


def _decoders() -> ThreadPoolExecutor:
    """Pillow releases the interpreter's lock while it decodes and resizes."""
    return ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS), "syclone-decoder")


def _channel_axis(info: TensorInfo) -> int:
    """A size of 1 or 3 tells it, or else a name. Without either, channels come first."""
    if len(info.shape) == 4:
        sizes = {axis: info.shape[axis] for axis in (1, 3)}
        axes = [axis for axis, size in sizes.items() if size in (1, 3)]
        axes += [x for x, size in sizes.items() if re.search("^c$|chan", str(size), re.IGNORECASE)]
        axes += [axis for axis, size in sizes.items() if not isinstance(size, int)]
        if axes:
            return axes[0]
    raise InputError(
        f"input '{info.name}' has the shape {info.shape}: expected images of 1 or 3 channels"
    )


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

    `preprocessor` is a model, as a file, a folder or "hf:OWNER/NAME", whose files give the size,
    the crop, the mean and the deviation instead. `channels` is for an input that leaves them open.
    `random_crop` and `random_flip` vary the images that `fit` trains on, and no others.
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
        preprocessor: Source | None = None,
        channels: int | None = None,
        random_crop: bool | None = None,
        random_flip: bool | None = None,
    ) -> None:
        self._channel_axis = _channel_axis(info)
        if info.dtype in ("bool", "int8"):
            raise InputError(
                f"input '{info.name}' is {info.dtype}, which cannot hold pixels up to 255"
            )
        self._root, self._info = Path(root), info
        self._files = list_images(self._root)
        self._epoch_seed: list[int] | None = None
        self._reference: ImageFolder | None = None  #: Whose scale it takes.
        given = {
            "classes": classes,
            "size": size,
            "mean": mean,
            "std": std,
            "pixel_range": pixel_range,
            "stated": preprocessor and read_preparation(open_companions(preprocessor)),
            "channels": channels,
            "random_crop": random_crop,
            "random_flip": random_flip,
        }
        self._given = {name: value for name, value in given.items() if value is not None}
        self._settings: dict[str, Any] = self._given
        self._configure(**self._settings)

    def _configure(
        self,
        classes: Any = None,
        size: Any = None,
        mean: Any = None,
        std: Any = None,
        pixel_range: Any = None,
        stated: Any = None,
        channels: Any = None,
        random_crop: Any = False,
        random_flip: Any = False,
    ) -> None:
        self._random_crop, self._random_flip = bool(random_crop), bool(random_flip)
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
        self._choose_preparation(stated, size, mean, std, channels)
        #: Black and white, for the deep "integer" and "float" images that have been read.
        self.ranges: dict[str, Range] = {}
        self._range: Range | None = None
        if pixel_range is not None:
            if len(pixel_range) != 2 or not 0 < pixel_range[1] - pixel_range[0] < math.inf:
                raise Error(f"the pixel range is {pixel_range}: expected two rising numbers")
            self._range = float(pixel_range[0]), float(pixel_range[1])

    def _choose_preparation(
        self, stated: Preparation | None, size: int | None, mean: Any, std: Any, channels: Any
    ) -> None:
        """The input's shape overrides the options, and those what the model's files state."""
        usual, shape = stated or Preparation(), self._info.shape[1:]
        depth = shape.pop(self._channel_axis - 1)
        self._channels = depth if isinstance(depth, int) else channels or usual.channels
        if self._channels not in (1, 3):
            raise Error(f"the images have {self._channels} channels: expected 1 or 3")
        width, height = (
            side if isinstance(side, int) else size or default
            for side, default in zip(shape[::-1], usual.size, strict=True)
        )
        takes_floats = "float" in self._info.dtype
        if not takes_floats:  # Such a model scales its pixels itself.
            usual = replace(usual, mean=(0,), std=(1,))
        self._mean = np.array(usual.mean if mean is None else mean, np.float32)
        self._std = np.array(usual.std if std is None else std, np.float32)
        if not {self._mean.size, self._std.size} <= {1, self._channels} or not self._std.all():
            raise Error(f"mean and std must have 1 or {self._channels} numbers, and std no zero")
        if not takes_floats and (self._mean.any() or (self._std != 1).any()):
            raise Error(f"input '{self._info.name}' takes integers, and so no mean and std")
        #: How its images become the input.
        self.preparation = replace(
            usual.at_size(width, height),
            channels=self._channels,
            mean=usual.mean if mean is None else tuple(map(float, np.ravel(mean))),
            std=usual.std if std is None else tuple(map(float, np.ravel(std))),
        )

    def like(self, other: "ImageFolder") -> Self:
        """A copy that takes from `other` each option that this folder was not given."""
        if other is self:
            return self
        twin = copy.copy(self)
        twin._reference = other._reference or other
        twin._settings = other._settings | {"classes": other.classes} | self._given
        twin._configure(**twin._settings)
        return twin

    def with_classes(self, classes: Sequence[str]) -> Self:
        """A copy that numbers its classes by this list."""
        twin = copy.copy(self)
        twin._given = self._given | {"classes": classes}
        twin._settings = self._settings | {"classes": classes}
        twin._configure(**twin._settings)
        return twin

    def for_epoch(self, seed: Sequence[int]) -> Self:
        """A view for training, whose crops and flips follow from `seed` and a sample's number."""
        if not (self._random_crop or self._random_flip):
            return self
        twin = copy.copy(self)
        twin._epoch_seed, twin._reference = list(seed), self._reference or self
        return twin

    @property
    def class_numbers(self) -> NDArray[np.int64]:
        """Of each sample."""
        return np.array([label for _, label in self._samples], np.int64)

    def __len__(self) -> int:
        return len(self._samples)

    def fingerprint(self) -> str:
        """A hash of the options, of each file's name, class and size, and of sampled contents."""
        options = self.preparation.size, self._mean.tolist(), self._std.tolist(), self._range
        digest = hashlib.sha256(repr(options).encode())
        # Without these, the hash is the one that earlier checkpoints hold.
        if self.preparation.resized or self._random_crop or self._random_flip:
            geometry = self.preparation.resized, self.preparation.resample
            digest.update(repr((*geometry, self._random_crop, self._random_flip)).encode())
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
        with _decoders() as pool:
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
        with _measuring:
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

    def _resize(self, image: Any, draws: NDArray[Any] | None) -> NDArray[Any]:
        how = self.preparation
        if draws is not None and self._random_crop:
            box = random_box(image.size, how.frame(image.size), draws[1:])
        else:
            box = how.central_box(image.size)
        pixels = np.atleast_3d(np.asarray(image.resize(how.size, how.resample, box)))
        is_flipped = draws is not None and self._random_flip and draws[0] < 0.5
        return pixels[:, ::-1] if is_flipped else pixels

    def _load(self, index: int) -> NDArray[Any]:
        """Decodes and resizes one image, on a scale where white is 255."""
        path, seed = self._samples[index][0], self._epoch_seed
        draws = None if seed is None else np.random.RandomState([*seed, index]).random_sample(5)
        image = decode(path)
        if not isinstance(image, np.ndarray):
            return self._resize(image.convert("L" if self._channels == 1 else "RGB"), draws)
        planes = self._scale(image).transpose(2, 0, 1)
        if not np.isfinite(planes).all():
            raise InputError(f"the image '{path}' has pixels that are NaN or infinite")
        return np.dstack([255 * self._resize(pillow().Image.fromarray(x), draws) for x in planes])

    def read(self, indices: NDArray[np.int64]) -> tuple[dict[str, Any], Any]:
        """Decodes the samples with these numbers into a batch, and gives their labels."""
        shape = len(indices), *self.preparation.size[::-1], self._channels
        images: NDArray[Any] = np.empty(shape, "f")
        with _decoders() as pool:
            for place, pixels in zip(images, pool.map(self._load, indices), strict=True):
                place[...] = pixels
        if "float" in self._info.dtype:
            images = (images / np.float32(255) - self._mean) / self._std
        else:
            images = images.round().clip(0, 255)
        if self.preparation.is_bgr:
            images = images[..., ::-1]
        images = np.moveaxis(images, 3, self._channel_axis)
        feeds = {self._info.name: np.ascontiguousarray(images, numpy_dtype(self._info.dtype))}
        return feeds, np.array([self._samples[index][1] for index in indices], np.int64)
