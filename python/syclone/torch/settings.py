"""What a user may choose, and how they hear of what stays in PyTorch."""

import warnings
from dataclasses import dataclass, field

import torch

from syclone import _core
from syclone._core import ModelError
from syclone.session import Folder, make_options


class FallbackWarning(UserWarning):
    """Something runs in PyTorch, since Syclone cannot convert it."""


@dataclass
class Settings:
    device: str | None = None  #: Where tensors on the host are computed. Default: the CPU.
    threads: int | None = None  #: Default: as many as PyTorch has.
    precision: str = "fp32"
    strict: bool = False
    tuning_cache: Folder | None = None
    freeze: bool = False
    reported: set[str] = field(default_factory=set, repr=False)

    def __post_init__(self) -> None:
        self.options_for(torch.device("cpu"))

    def options_for(self, place: torch.device) -> _core.SessionOptions:
        device = (self.device or "cpu") if place.type == "cpu" else place
        threads = torch.get_num_threads() if self.threads is None else self.threads
        return make_options(str(device), threads, self.precision, self.tuning_cache)

    def report(self, name: str, reason: str) -> None:
        if self.strict:
            raise ModelError(f"cannot convert {name}: {reason}")
        if name not in self.reported:
            self.reported.add(name)
            warnings.warn(f"{name} stays in PyTorch: {reason}", FallbackWarning, stacklevel=2)

    def report_transform(self) -> None:
        self.report("a transformed graph", "it runs under torch.func or in forward mode")
