"""Decoding an image file of any depth, and choosing the scale of deep pixels."""

import functools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syclone._core import Error, InputError

#: The values of black and of white.
Range = tuple[float, float]

#: Pillow knows these only by name, or has another program run them.
_NOT_DECODED = frozenset("BUFR EPS GRIB HDF5 MPEG WMF".split())

#: What cameras, scanners and programs take for white.
_WHITES = [2.0**bits - 1 for bits in (8, 10, 12, 14, 16)]

_BITS_PER_SAMPLE, _SAMPLE_FORMAT, _SIGNED = 258, 339, 2  # In TIFF.


def pillow() -> ModuleType:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise Error("reading images needs a package: pip install pillow") from None
    return PIL


@functools.cache
def _formats() -> list[str]:
    pillow().Image.init()
    return [name for name in pillow().Image.ID if name not in _NOT_DECODED]


@functools.cache
def _suffixes() -> frozenset[str]:
    known = pillow().Image.registered_extensions()
    return frozenset(suffix for suffix, name in known.items() if name in _formats())


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _suffixes()


def is_image(path: Path) -> bool:
    """Whether Pillow can open the file, whatever its name."""
    try:
        with pillow().Image.open(path, formats=_formats()):
            return True
    except Exception:  # Decoders raise errors of many types.
        return False


def _raw_mode(tile: Any) -> Any:
    return tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3]


def _has_deep_colour(image: Any) -> bool:
    modes = [f"{bands};16{order}" for bands in ("RGB", "RGBA", "RGBX") for order in "BLN"]
    return bool(image.tile) and all(_raw_mode(tile) in modes for tile in image.tile)


def _low_bytes(path: Path) -> NDArray[np.uint8]:
    """Pillow keeps the high byte of 16-bit colour. Told the opposite order, it keeps the low."""
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    with pillow().Image.open(path, formats=_formats()) as image:
        for place, tile in enumerate(image.tile):
            mode = _raw_mode(tile)[:-1] + opposite[_raw_mode(tile)[-1]]
            arguments = mode if isinstance(tile.args, str) else (mode, *tile.args[1:])
            image.tile[place] = tile._replace(args=arguments)
        return np.asarray(pillow().ImageOps.exif_transpose(image))


def _sample_type(image: Any) -> str | None:
    """Pillow takes TIFF's signed bytes for unsigned, and its unsigned 32 bits for signed."""
    tags = getattr(image, "tag_v2", None)
    if tags is None:
        return None
    is_signed = tags.get(_SAMPLE_FORMAT, (1,))[0] == _SIGNED
    bits = tags.get(_BITS_PER_SAMPLE, (1,))[0]
    return {("L", 8, True): "int8", ("I", 32, False): "uint32"}.get((image.mode, bits, is_signed))


def decode(path: Path) -> Any:
    """The first frame, upright. That is Pillow's image if it has 8 bits, and else an array.

    The array has rows, columns and one, three or four channels, of which the fourth is alpha.
    """
    image_module = pillow().Image
    try:
        with image_module.open(path, formats=_formats()) as opened:
            has_deep_colour, sample_type = _has_deep_colour(opened), _sample_type(opened)
            image = pillow().ImageOps.exif_transpose(opened)
        if has_deep_colour:
            return np.asarray(image).astype(np.uint16) << 8 | _low_bytes(path)
        if sample_type or image.mode.startswith(("I", "F")):
            pixels = np.atleast_3d(np.asarray(image))
            return pixels.view(sample_type or pixels.dtype)
        if image.has_transparency_data:
            white = image_module.new("RGBA", image.size, "white")
            image = image_module.alpha_composite(white, image.convert("RGBA"))
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    except Exception as error:  # As above.
        raise InputError(f"cannot read the image '{path}': {error}") from error


def kind_of(pixels: NDArray[Any]) -> str:
    return "float" if pixels.dtype.kind == "f" else "integer"


def choose_range(kind: str, least: float, most: float) -> Range:
    """One scale for all images of a kind, from their extremes: the usual one where they fit it."""
    if least < 0:
        return least, max(most, 0)
    if kind == "float" and (most == 0 or 1 / 256 <= most <= 1):
        return 0, 1
    white = next((white for white in _WHITES if most <= white), most)
    return 0, white if kind == "integer" or most > white / 2 else most
