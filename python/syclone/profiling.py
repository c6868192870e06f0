"""Where a run's time goes, and how near each kernel is to the device's limits."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from syclone import _core


@dataclass(frozen=True)
class Kernel:
    """One launch. `operations` is twice a product's multiply-adds, and zero for other kernels.

    `bytes` counts each operand and result once. Where the node can be computed in several ways,
    `problem` says what it computes, `methods` lists the ways and `method` is the one that ran.
    """

    name: str
    origin: str
    seconds: float
    operations: float
    bytes: float
    problem: str
    methods: tuple[str, ...]
    method: str

    @property
    def is_reference(self) -> bool:
        """Whether it is a plain kernel that all devices share, and not one tuned for this one."""
        return self.name.startswith("portable::")


@dataclass(frozen=True)
class Roofline:
    """The rates that bound a kernel whose data comes from memory."""

    operations_per_second: float
    bytes_per_second: float

    def floor(self, kernel: Kernel) -> float:
        """Gives the seconds that the kernel needs at these rates."""
        return max(
            kernel.operations / self.operations_per_second, kernel.bytes / self.bytes_per_second
        )


@dataclass(frozen=True)
class Profile:
    """A run's kernels, in launch order."""

    kernels: list[Kernel]

    @property
    def seconds(self) -> float:
        """The time of all kernels together."""
        return sum(kernel.seconds for kernel in self.kernels)


def summarise(runs: Sequence[Sequence[_core.KernelRecord]]) -> Profile:
    """Takes medians over the runs that launched what the last did. Random branches vary."""
    names = [[record.kernel for record in run] for run in runs]
    alike = [run for run, launched in zip(runs, names, strict=True) if launched == names[-1]]
    return Profile(
        [
            Kernel(
                last.kernel,
                last.origin.decode(errors="replace"),
                statistics.median(run[index].seconds for run in alike),
                last.operations,
                last.bytes,
                last.problem,
                tuple(last.methods),
                last.method,
            )
            for index, last in enumerate(runs[-1])
        ]
    )
