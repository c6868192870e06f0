"""A module with a batch, as both sides train it."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torchvision.models import resnet

import syclone
from bench import models
from bench.generate.pytorch import Replayed
from bench.models import architectures

RATE = 1e-3
MEANINGFUL_ERROR = 0.5  #: A gradient of zeros would be off by 1.

_ENCODER_WIDTHS = {"bert": 768, "minilm": 384}


@dataclass(frozen=True)
class Task:
    module: nn.Module
    feeds: models.Feeds
    labels: torch.Tensor

    @classmethod
    def of(cls, name: str, batch: int) -> "Task":
        # With transformers' ViT, `torch.compile` leaves the fused attention for a far slower one.
        model = models.build("vit_base_patch16_224" if name == "vit" else name)
        module, classes = model.module, 1000
        if name in _ENCODER_WIDTHS:
            module, classes = architectures.Classifier(module, _ENCODER_WIDTHS[name]), 2
        for layer in module.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 0.1
            if isinstance(layer, resnet.BasicBlock | resnet.Bottleneck):
                # With strong residual branches, rounding alone decides a random network's gradient.
                getattr(layer, "bn3", layer.bn2).weight.data *= 0.05
        return cls(module.train(), model.draw(batch), torch.randint(classes, [batch]))

    @property
    def adapts(self) -> bool:
        """Whether it is trained with AdamW, as transformers are, and not SGD with momentum."""
        return any(isinstance(layer, nn.LayerNorm) for layer in self.module.modules())

    def optimizer(self) -> syclone.AdamW | syclone.SGD:
        return syclone.AdamW(RATE) if self.adapts else syclone.SGD(RATE, 0.9)

    def model(self, folder: Path) -> Path | syclone.Graph:
        """What Syclone trains."""
        return self.export(folder / "model.onnx")

    def parameters_of(self, module: nn.Module) -> dict[str, torch.Tensor]:
        """Those of a copy of the module, by their names in `model`."""
        return dict(module.named_parameters())

    def loss_of(self, module: nn.Module) -> Callable[..., torch.Tensor]:
        """A function of the labels and the inputs."""
        return lambda labels, *inputs: nn.functional.cross_entropy(module(*inputs), labels)

    def compiled_loss_of(self, module: nn.Module) -> Callable[..., torch.Tensor]:
        return torch.compile(self.loss_of(module), dynamic=False)

    def export(self, path: Path) -> Path:
        """Keeps the weights' names."""
        module = copy.deepcopy(self.module)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                tuple(x[:2] for x in self.feeds.values()),
                path,
                input_names=list(self.feeds),
                output_names=["y"],
                dynamic_axes={name: {0: "batch"} for name in self.feeds},
                opset_version=18,
                dynamo=False,
                do_constant_folding=False,
                training=torch.onnx.TrainingMode.TRAINING,
            )
        return path

    def inputs_on(self, device: str) -> list[torch.Tensor]:
        return [
            x.to(
                device, memory_format=torch.channels_last if x.ndim == 4 else torch.preserve_format
            )
            for x in self.feeds.values()
        ]

    def stepper(
        self,
        module: nn.Module,
        device: str,
        precision: str,
        *,
        plain: bool = False,
        compiled: bool = False,
    ) -> Callable[[], float]:
        """Trains `module` in place. A `plain` optimizer's update is the gradient.

        A `compiled` step is also replayed as one CUDA graph, with its optimizer.
        """
        module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if precision == "fp32":
            module.float()
        inputs = self.inputs_on(device)
        labels = self.labels.to(device)
        optimizer = (
            torch.optim.AdamW(module.parameters(), RATE, fused=True, capturable=compiled)
            if self.adapts and not plain
            else torch.optim.SGD(module.parameters(), 1 if plain else RATE, 0.9, fused=True)
        )
        loss_of = self.compiled_loss_of(module) if compiled else self.loss_of(module)
        latest: list[torch.Tensor] = []

        def step() -> None:
            optimizer.zero_grad()
            with torch.autocast(labels.device.type, torch.bfloat16, enabled=precision == "bf16"):
                loss = loss_of(labels, *inputs)
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            latest[:] = [loss.detach()]

        run = Replayed(step) if compiled else step

        def step_and_read() -> float:
            run()
            return latest[0].item()

        return step_and_read
