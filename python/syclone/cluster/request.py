"""What a site and a test ask of Kubernetes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from syclone._core import Error


@dataclass(frozen=True)
class Settings:
    """A partition's `sched_options["kubernetes"]`. docs/clusters.md explains them."""

    context: str | None = None
    namespace: str | None = None
    image: str | None = None
    stage_volume: Mapping[str, Any] | None = None
    stage_root: str | None = None
    pod_template: Mapping[str, Any] | None = None
    gpu_resource: str = "nvidia.com/gpu"
    network_policy: bool = True
    blocked_seconds: float = 300
    retry_seconds: float = 120

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        if unknown := sorted(set(given) - set(known)):
            raise Error(f"unknown settings {unknown} for Kubernetes: expected some of {known}")
        return cls(**given)


@dataclass
class Options:
    """From a partition's `access` and `resources`, a test's `job.options`, and `-J`."""

    image: str | None = None
    memory: str | None = None  #: Of a task.
    gpus_per_node: int = 0
    template: str | None = None
    selector: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, given: Iterable[str]) -> Self:
        options = cls()
        for option in given:
            name, _, value = option.lstrip("-").partition("=")
            key, equals, label = value.partition("=")
            if name in ("image", "memory", "template") and value:
                setattr(options, name, value)
            elif name == "gpus-per-node" and value.isdecimal():
                options.gpus_per_node = int(value)
            elif name == "selector" and equals:
                options.selector[key] = label
            else:
                raise Error(
                    f"unknown job option {option!r}: expected --image=NAME, --memory=SIZE, "
                    "--gpus-per-node=N, --selector=KEY=VALUE or --template=FILE"
                )
        return options
