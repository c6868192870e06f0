"""How images become a model's input, as its preprocessor_config.json or timm's config.json says."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from numpy.typing import NDArray

from syclone._core import ModelError
from syclone.generation.folder import Folder

FILE = "preprocessor_config.json"

Size = tuple[int, int]  #: The width and the height.
Box = tuple[float, float, float, float]  #: The left, top, right and bottom edges.

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By Pillow's numbers.
_LARGEST_SIDE = 16384

#: For these processors of transformers, a size that is one number is that of the shorter side.
_BY_SHORTER_SIDE = ("Bit", "CLIP", "ChineseCLIP", "MobileNet", "MobileViT")

#: From this size on, ConvNeXt's processor stretches an image and does not crop it.
_CONVNEXT_STRETCHES = 384

_UNSUPPORTED = ("do_pad", "rescale_offset", "include_top", "do_color_quantize", "do_thumbnail")

#: A random crop's least share of the area, and the most that it changes the aspect ratio by.
_LEAST_AREA, _MOST_STRETCH = 0.5, 4 / 3


@dataclass(frozen=True)
class Preparation:
    """An image is resized, cropped about its centre to `size`, scaled to [0, 1] and normalised."""

    size: Size = (224, 224)
    #: Its size before the crop, or that of its shorter side. By default, it just covers `size`.
    resized: Size | int | None = None
    resample: int = _FILTERS.index("bilinear")
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    is_bgr: bool = False
    channels: int = 3

    def at_size(self, width: int, height: int) -> Self:
        """Crops the same share of an image for another size."""
        across, down = width / self.size[0], height / self.size[1]
        resized = self.resized
        if isinstance(resized, tuple):
            resized = round(resized[0] * across), round(resized[1] * down)
        elif resized:
            resized = round(resized * max(across, down))
        return replace(self, size=(width, height), resized=resized)

    def frame(self, image: Size) -> tuple[float, float]:
        """The size of the largest part of an image that has the proportions of the crop."""
        left, top, right, bottom = self.central_box(image)
        scale = min(image[0] / (right - left), image[1] / (bottom - top))
        return scale * (right - left), scale * (bottom - top)

    def central_box(self, image: Size) -> Box:
        """The part of an image that the crop keeps. Resizing only that takes no more memory."""
        (width, height), resized = self.size, self.resized
        if resized is None:
            ratio = width / height
            across, down = min(ratio * image[1], image[0]), min(image[0] / ratio, image[1])
            left, top = (image[0] - across) / 2, (image[1] - down) / 2
            return left, top, left + across, top + down
        if isinstance(resized, int):
            resized = resized * image[0] // min(image), resized * image[1] // min(image)
        left, top = (resized[0] - width) // 2, (resized[1] - height) // 2
        return (
            left * image[0] / resized[0],
            top * image[1] / resized[1],
            (left + width) * image[0] / resized[0],
            (top + height) * image[1] / resized[1],
        )

    def to_config(self) -> dict[str, Any]:
        """The contents of a preprocessor_config.json. CLIP's processor has all the usual steps."""
        resized = self.resized or max(self.size)
        return {
            "image_processor_type": "CLIPImageProcessor",
            "size": {"shortest_edge": resized} if isinstance(resized, int) else _named(resized),
            "resample": self.resample,
            "do_center_crop": True,
            "crop_size": _named(self.size),
            "image_mean": self.mean[0] if len(self.mean) == 1 else list(self.mean),
            "image_std": self.std[0] if len(self.std) == 1 else list(self.std),
        } | ({"do_flip_channel_order": True} if self.is_bgr else {})

    def to_timm(self) -> dict[str, Any]:
        """The entries of timm's `pretrained_cfg` that options can change."""
        mean, std = (list(x * (self.channels // len(x))) for x in (self.mean, self.std))
        return {"input_size": [self.channels, *self.size[::-1]], "mean": mean, "std": std}


def random_box(image: Size, frame: tuple[float, float], draws: NDArray[Any]) -> Box:
    """A part of an image, of about the proportions of `frame`, from four numbers in [0, 1)."""
    side = math.sqrt(_LEAST_AREA + (1 - _LEAST_AREA) * draws[0])
    stretch = _MOST_STRETCH ** (draws[1] - 0.5)
    across = min(frame[0] * side * stretch, image[0])
    down = min(frame[1] * side / stretch, image[1])
    left, top = (image[0] - across) * draws[2], (image[1] - down) * draws[3]
    return left, top, min(left + across, image[0]), min(top + down, image[1])


def _named(size: Size) -> dict[str, int]:
    return {"height": size[1], "width": size[0]}


def _side(value: Any) -> int:
    if type(value) is not int or not 0 < value <= _LARGEST_SIDE:
        raise ValueError(f"{value!r} is no size from 1 to {_LARGEST_SIDE}")
    return value


def _size(value: Any) -> Size:
    if isinstance(value, dict) and value.keys() == {"height", "width"}:
        value = [value["height"], value["width"]]
    height, width = value if isinstance(value, list) else (value, value)
    return _side(width), _side(height)


def _filter(value: Any) -> int:
    for number, name in enumerate(_FILTERS):
        if value in (number, name):
            return number
    raise ValueError(f"{value!r} is no filter of Pillow's")


def _numbers(value: Any, scale: float = 1) -> tuple[float, ...]:
    numbers = tuple(float(x) / scale for x in (value if isinstance(value, list) else [value]))
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{value!r} is not finite")
    return numbers


def _geometry(config: Mapping[str, Any]) -> tuple[Size, Size | int]:
    """The crop's size, and the size before it."""
    size = config["size"]
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type"))
    is_shorter = isinstance(size, int) and kind.startswith(_BY_SHORTER_SIDE)
    if isinstance(size, dict) and size.keys() == {"shortest_edge"}:
        size, is_shorter = size["shortest_edge"], True
    if share := config.get("crop_pct"):
        if kind.startswith("ConvNext") and _side(size) >= _CONVNEXT_STRETCHES:
            return _size(size), _size(size)
        return _size(config.get("crop_size", size)), _side(int(_side(size) / share))
    crops = config.get("do_center_crop", "crop_size" in config)
    return _size(config["crop_size"] if crops else size), _side(size) if is_shorter else _size(size)


def _from_transformers(config: Mapping[str, Any]) -> Preparation:
    if steps := [key for key in _UNSUPPORTED if config.get(key)]:
        raise ValueError(f"{steps[0]} is not supported")
    size, resized = _geometry(config)
    # The file's mean and deviation are on its own scale, where white need not be 1.
    white = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    normalises = config.get("do_normalize", "image_mean" in config)
    return Preparation(
        size,
        resized,
        _filter(config.get("resample", "bilinear")),
        _numbers(config["image_mean"] if normalises else 0, white),
        _numbers(config["image_std"] if normalises else 1, white),
        bool(config.get("do_flip_channel_order")),
    )


def _from_timm(config: Mapping[str, Any]) -> Preparation:
    channels, *sides = config["input_size"]
    size, mode = _size(sides), config.get("crop_mode", "center")
    if mode not in ("center", "squash"):
        raise ValueError(f"the crop_mode {mode!r} is not supported")
    resized = _size([int(side / config.get("crop_pct", 0.875)) for side in sides])
    return Preparation(
        size,
        resized if mode == "squash" else max(resized),
        _filter(config.get("interpolation", "bicubic")),
        _numbers(config["mean"]),
        _numbers(config["std"]),
        channels=channels,
    )


def read_preparation(folder: Folder) -> Preparation | None:
    """Gives None if the model's files say nothing of images."""
    file, config = FILE, {k: v for k, v in folder.config(FILE).items() if v is not None}
    model = folder.config("config.json")
    try:
        if config.keys() & {"size", "image_mean"}:
            found = replace(_from_transformers(config), channels=model.get("num_channels", 3))
        elif "pretrained_cfg" in model:
            file = "config.json"
            found = _from_timm(model["pretrained_cfg"])
        else:
            return None
        resized = found.resized if isinstance(found.resized, tuple) else _size(found.resized)
        if resized[0] < found.size[0] or resized[1] < found.size[1]:
            raise ValueError("the crop is larger than the resized image")
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"cannot follow {file} of {folder.name}: {reason}") from None
    return found
