"""The devices of this machine."""

from dataclasses import dataclass

from syclone import _core


@dataclass(frozen=True)
class Device:
    """A device that sessions can run on. `str` gives its name: "cpu", "sycl:0" or "cuda:0"."""

    name: str
    description: str
    is_gpu: bool

    def __str__(self) -> str:
        return self.name


def describe(info: _core.DeviceInfo) -> Device:
    return Device(info.name, info.description, info.is_gpu)


def devices() -> list[Device]:
    """Lists every usable device, the CPU first."""
    return [describe(info) for info in _core.devices()]


def missing_backends() -> dict[str, str]:
    """Says, for each back end without a device here, why that is and what to install."""
    return _core.missing_backends()
