"""A folder of images with a subfolder for each class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syclone._core import Error
from syclone.graph import TensorInfo
from syclone.tensor import numpy_dtype

_SUFFIXES = frozenset(".bmp .gif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split())
_DEFAULT_SIDE = 224


def _is_shown(path: Path, root: Path) -> bool:
    """Systems and editors leave hidden files and folders among the images."""
    return not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)


class ImageFolder:
    """Images as `info` takes them, with their channels first or last, and their classes' numbers.

    Classes are numbered in the order of their names, or of `classes`. An image is turned upright,
    cropped about its centre and resized to the input's size, or where that is open to `size`.
    Floats are scaled to [0, 1], less `mean` and over `std`, which have one number or one a channel.
    """

    def __init__(
        self,
        root: Path | str,
        info: TensorInfo,
        *,
        classes: Sequence[str] | None = None,
        size: int | None = None,
        mean: Sequence[float] = (0,),
        std: Sequence[float] = (1,),
    ) -> None:
        root, shape = Path(root), info.shape
        if len(shape) != 4 or not {shape[1], shape[3]} & {1, 3}:
            raise Error(
                f"input '{info.name}' has the shape {shape}: expected images of 1 or 3 channels"
            )
        self._info = info
        self._is_planar = shape[1] in (1, 3)
        self._channels = shape[1] if self._is_planar else shape[3]
        height, width = (
            side if isinstance(side, int) else size or _DEFAULT_SIDE
            for side in (shape[2:] if self._is_planar else shape[1:3])
        )
        self._size = width, height
        if not {len(mean), len(std)} <= {1, self._channels} or not all(std):
            raise Error(f"mean and std must have 1 or {self._channels} numbers, and std no zero")
        self._mean, self._std = np.array(mean, np.float32), np.array(std, np.float32)

        try:
            found = sorted(
                path.name for path in root.iterdir() if path.is_dir() and _is_shown(path, root)
            )
        except OSError as error:
            raise Error(f"cannot read '{root}': {error.strerror}") from error
        self.classes = list(found if classes is None else classes)
        if unknown := [name for name in found if name not in self.classes]:
            raise Error(f"'{root}' has the classes {unknown}, which are not among {self.classes}")
        self._samples = [
            (path, label)
            for label, name in enumerate(self.classes)
            for path in sorted((root / name).rglob("*"))
            if path.suffix.lower() in _SUFFIXES and _is_shown(path, root) and path.is_file()
        ]
        if not self._samples:
            raise Error(f"'{root}' has neither .npy files nor folders of images")

    def __len__(self) -> int:
        return len(self._samples)

    def _load(self, path: Path) -> NDArray[np.uint8]:
        try:
            from PIL import Image, ImageOps
        except ImportError:
            raise Error("reading images needs a package: pip install pillow") from None
        try:
            with Image.open(path) as opened:
                image = ImageOps.exif_transpose(opened)
                if image.mode.startswith("I"):  # Converting 16 bits would clip them.
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                if image.has_transparency_data:
                    white = Image.new("RGBA", image.size, "white")
                    image = Image.alpha_composite(white, image.convert("RGBA"))
                image = image.convert("L" if self._channels == 1 else "RGB")
                return np.atleast_3d(
                    np.asarray(ImageOps.fit(image, self._size, Image.Resampling.BILINEAR))
                )
        except Exception as error:  # Decoders raise errors of many types.
            raise Error(f"cannot read the image '{path}': {error}") from error

    def read(self, indices: NDArray[np.int64]) -> tuple[dict[str, Any], Any]:
        samples = [self._samples[index] for index in indices]
        images: NDArray[Any] = np.empty(
            (len(samples), *self._size[::-1], int(self._channels or 0)), np.uint8
        )
        for place, (path, _) in zip(images, samples, strict=True):
            place[...] = self._load(path)
        if "float" in self._info.dtype:
            images = (images / np.float32(255) - self._mean) / self._std
        if self._is_planar:
            images = images.transpose(0, 3, 1, 2)
        feeds = {self._info.name: np.ascontiguousarray(images, numpy_dtype(self._info.dtype))}
        return feeds, np.array([label for _, label in samples], np.int64)
