"""PyTorch modules that no package supplies, and wrappers that give others plain inputs."""

from itertools import pairwise

import torch
import transformers
from torch import nn

CHAIN_WIDTH = 4096


class Encoder(nn.Module):
    """Gives a transformers encoder positional inputs and one output."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        hidden: torch.Tensor = self.encoder(x, mask).last_hidden_state
        return hidden


class Picked(nn.Module):
    """Gives one of a module's named results."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__()
        self.module, self.name = module, name

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.module(x)[self.name]
        return result


class Proposals(nn.Module):
    """A one-stage detector's scores and boxes for each anchor, before any are suppressed."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = (detector.get_submodule(part) for part in ("backbone", "head"))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat(list(self.head(list(self.backbone(x).values())).values()), -1)


class Denoiser(nn.Module):
    """One step of a diffusion model that a text guides."""

    def __init__(self, unet: nn.Module) -> None:
        super().__init__()
        self.unet = unet

    def forward(self, x: torch.Tensor, step: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        noise: torch.Tensor = self.unet(x, step, text).sample
        return noise


class Prompt(nn.Module):
    """Gives the logits after each of a text's tokens."""

    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.decoder(input_ids, use_cache=False).logits
        return logits


class DecodingStep(nn.Module):
    """Takes a token and each layer's keys and values. Gives logits, and the longer cache."""

    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for index in range(len(past) // 2):
            cache.update(past[2 * index], past[2 * index + 1], index)
        logits = self.decoder(input_ids, past_key_values=cache, use_cache=True).logits
        return logits, *(kept for layer in cache.layers for kept in (layer.keys, layer.values))


class Chain(nn.Module):
    """Eight element-wise ops on a matrix, with operands broadcast along each of its axes."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.rand(CHAIN_WIDTH) + 0.5)
        self.shift = nn.Parameter(torch.randn(CHAIN_WIDTH))

    def forward(self, x: torch.Tensor, row: torch.Tensor) -> torch.Tensor:
        y = x * self.scale + self.shift
        return torch.relu(y * torch.sigmoid(y) - row) * 0.5 + 1.5


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """After Ronneberger et al. (2015), at half the width, with padding and batch norm."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        steps = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(_two_convolutions(*step) for step in pairwise((3, *widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*step, 2, stride=2) for step in steps)
        self.up = nn.ModuleList(_two_convolutions(*step) for step in steps)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels: list[torch.Tensor] = []
        for block in self.down:
            levels.append(block(torch.max_pool2d(levels[-1], 2) if levels else x))
        y = levels.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            y = block(torch.cat([levels.pop(), enlarge(y)], 1))
        scores: torch.Tensor = self.head(y)
        return scores


def _mirrored(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")


def _normalised(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        _mirrored(inputs, outputs, size, stride), nn.InstanceNorm2d(outputs, affine=True)
    )


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _normalised(width, width, 3), nn.ReLU(), _normalised(width, width, 3)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.add(x, self.branch(x))


def style_transfer() -> nn.Module:
    """After Johnson et al. (2016), with instance norm and nearest-neighbour enlarging."""
    layers: list[nn.Module] = []
    for settings in ((3, 32, 9, 1), (32, 64, 3, 2), (64, 128, 3, 2)):
        layers += [_normalised(*settings), nn.ReLU()]
    layers += [_Residual(128) for _ in range(5)]
    for width in (128, 64):
        layers += [nn.Upsample(scale_factor=2), _normalised(width, width // 2, 3), nn.ReLU()]
    return nn.Sequential(*layers, _mirrored(32, 3, 9))


class _DenseBlock(nn.Module):
    def __init__(self, width: int, growth: int = 32) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(width + index * growth, growth, 3, padding=1) for index in range(4)
        )
        self.last = nn.Conv2d(width + 4 * growth, width, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [x]
        for layer in self.layers:
            parts.append(nn.functional.leaky_relu(layer(torch.cat(parts, 1)), 0.2))
        return torch.add(self.last(torch.cat(parts, 1)) * 0.2, x)


class _Skipped(nn.Sequential):
    def __init__(self, *layers: nn.Module, scale: float) -> None:
        super().__init__(*layers)
        self.scale = scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.add(super().forward(x) * self.scale, x)  # type: ignore[no-untyped-call]


def esrgan(width: int = 64, blocks: int = 6) -> nn.Module:
    """After Wang et al. (2018), at the depth of Real-ESRGAN's small model. It enlarges 4 times."""

    def convolve(inputs: int = width, outputs: int = width) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    trunk = [_Skipped(*(_DenseBlock(width) for _ in range(3)), scale=0.2) for _ in range(blocks)]
    layers = [convolve(inputs=3), _Skipped(*trunk, convolve(), scale=1)]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), convolve(), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, convolve(), nn.LeakyReLU(0.2), convolve(outputs=3))


class Classifier(nn.Module):
    """A transformer with a head on its first token."""

    def __init__(self, encoder: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(width, 2)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.encoder(input_ids, attention_mask)[:, 0])
        return logits


class Reader(nn.Module):
    """A two-layer LSTM with a head on its last step."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cells, self.head = nn.LSTM(width, width, 2, batch_first=True), nn.Linear(width, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.cells(x)[0][:, -1])
        return logits
