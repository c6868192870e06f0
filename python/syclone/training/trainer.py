"""Training a model's weights."""

import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from syclone import _core, hub
from syclone._core import Error, InputError
from syclone.adapters import write_adapters
from syclone.device import Device, describe
from syclone.feeds import list_names, share_feeds
from syclone.graph import Graph, Model, TensorInfo, describe_tensors
from syclone.profiling import Profile, summarise
from syclone.session import Folder, make_options
from syclone.tensor import share, to_numpy
from syclone.training.optimizers import SGD, AdamW, Schedule

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Score:
    """The mean loss over `count` terms and, for the cross-entropies, the share predicted."""

    loss: float
    count: float
    accuracy: float | None


@dataclass(frozen=True)
class Times:
    """Seconds so far. Waits count only where they held a step up."""

    compute: float
    communication: float
    io: float


def _convert(optimizer: SGD | AdamW) -> _core.SGD | _core.AdamW:
    if isinstance(optimizer, SGD):
        return _core.SGD(
            optimizer.lr, optimizer.momentum, optimizer.weight_decay, bool(optimizer.nesterov)
        )
    if isinstance(optimizer, AdamW):
        return _core.AdamW(optimizer.lr, *optimizer.betas, optimizer.eps, optimizer.weight_decay)
    raise Error(f"optimizer is {optimizer!r}: expected a syclone.SGD or a syclone.AdamW")


def _check_path(path: Path) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"{path!r} is no path")
    return path


def _list_shapes(infos: list[_core.TensorInfo]) -> dict[str, tuple[int, ...]]:
    return {info.name: tuple(map(int, info.shape)) for info in infos}


class Trainer:
    """Trains a model's weights on one device or, under `mpirun` or `srun`, on one for each rank.

    `loss` is "cross_entropy", "mse", "binary_cross_entropy", or the name of an output that is the
    loss. The first three hold `output`, by default the first, against the labels. `precision` may
    be "fp32", "tf32" or "bf16", and the weights stay fp32. Gradients are averaged over `accumulate`
    steps, and scaled down to the norm `clip_norm`. The model's parameters train, but for those
    that `frozen` matches or, if it is given, `trainable` does not. Both list names of weights or of
    modules, with * and ? as wildcards. `batch_statistics` says whether batch norms train, which by
    default the model does. A step whose values would take over `memory_limit` bytes, by default
    what the device has free, computes activations again.
    docs/training.md has the rest. One thread at a time may call it.
    """

    def __init__(
        self,
        model: Model,
        loss: str = "cross_entropy",
        optimizer: SGD | AdamW = AdamW(),  # noqa: B008
        device: str | Device = "auto",
        threads: int | None = None,
        precision: str = "fp32",
        *,
        output: str | None = None,
        class_axis: int | None = None,
        schedule: Schedule | None = None,
        clip_norm: float | None = None,
        accumulate: int = 1,
        frozen: str | Sequence[str] = (),
        trainable: str | Sequence[str] | None = None,
        batch_statistics: bool | None = None,
        memory_limit: int | None = None,
        seed: int = 0,
        distributed: bool = True,
        tuning_cache: Folder | None = None,
    ) -> None:
        session = make_options(device, threads, precision, tuning_cache)
        try:
            options = _core.TrainerOptions(loss, _convert(optimizer), session)
        except TypeError:
            raise Error(
                f"expected the name of a loss and an optimizer of numbers: {loss!r}, {optimizer}"
            ) from None
        if not (schedule is None or callable(schedule)):
            raise Error(f"schedule is {schedule!r}: expected a function of the number of updates")
        if trainable is not None and not list_names("trainable", trainable):
            raise Error("trainable is empty, so nothing would train: leave it out to train all")
        settings = {
            "output": output or "",
            "class_axis": class_axis,
            "schedule": schedule,
            "clip_norm": clip_norm,
            "accumulate": accumulate,
            "frozen": list_names("frozen", frozen),
            "trainable": [] if trainable is None else list_names("trainable", trainable),
            "batch_statistics": batch_statistics,
            "memory_limit": memory_limit,
            "seed": seed,
            "distributed": distributed,
        }
        for name, value in settings.items():
            try:
                setattr(options, name, value)
            except TypeError:
                raise Error(f"{name} is {value!r}, which has the wrong type or range") from None
        if isinstance(model, str) and model.startswith(hub.PREFIX):
            model = hub.download(model)
        source = model if isinstance(model, str | os.PathLike) else Graph(model)._handle
        self._open: _core.Trainer | None = _core.Trainer(source, options)
        self._inputs = {info.name: info for info in describe_tensors(self._handle.inputs)}
        self._seed = seed
        self._accumulate = accumulate
        self._io_seconds = 0.0

    @property
    def _handle(self) -> _core.Trainer:
        if self._open is None:
            raise Error("the trainer is closed")
        return self._open

    @property
    def device(self) -> Device:
        """The device that this rank trains on."""
        return describe(self._handle.device)

    @property
    def threads(self) -> int:
        """The number of CPU threads that a step uses."""
        return self._handle.threads

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """The shape of each weight that the optimizer changes."""
        return _list_shapes(self._handle.parameters)

    @property
    def constants(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the float initializers that the loss reads, and that are no parameters."""
        return _list_shapes(self._handle.constants)

    @property
    def steps(self) -> int:
        """How many batches it has trained on."""
        return self._handle.steps

    @property
    def updates(self) -> int:
        """How often the optimizer has changed the weights: once in `accumulate` steps."""
        return self._handle.updates

    @property
    def rank(self) -> int:
        """This process's number among those that train together, from 0."""
        return self._handle.rank

    @property
    def ranks(self) -> int:
        """How many processes train together."""
        return self._handle.ranks

    @property
    def gradient_bytes(self) -> int:
        """What the ranks add up for each update."""
        return self._handle.gradient_bytes

    @property
    def times(self) -> Times:
        """Where the time of the steps so far has gone."""
        times = self._handle.times
        return Times(times.compute, times.communication, self._io_seconds)

    def get_inputs(self) -> list[TensorInfo]:
        """Describes the inputs that a batch must have, without the labels."""
        return list(self._inputs.values())

    def _batch(self, feeds: Mapping[str, Any], labels: Any, is_share: bool) -> _core.Batch:
        try:
            if isinstance(labels, list | tuple | int | float):
                labels = np.asarray(labels)
            shared = None if labels is None else share(labels)
        except Error as error:
            raise type(error)(f"the labels: {error}") from None
        except ValueError as error:
            raise InputError(f"the labels: {error}") from None
        return _core.Batch(share_feeds(self._inputs, feeds, None), shared, is_share)

    def step(
        self, feeds: Mapping[str, Any], labels: Any = None, *, is_share: bool = False
    ) -> float:
        """Trains on a batch, and gives its loss. A step that fails changes nothing.

        Ranks divide a batch that they all have. Batches that differ, lie on a device or are said to
        be shares count as the parts of one.
        """
        return self._handle.step(self._batch(feeds, labels, is_share))

    def profile(self, feeds: Mapping[str, Any], labels: Any = None, runs: int = 10) -> Profile:
        """Trains for so many steps, and gives each kernel's median time."""
        if not isinstance(runs, int) or runs < 1:
            raise Error(f"runs is {runs!r}: expected a positive number")
        batch = self._batch(feeds, labels, False)
        return summarise([self._handle.profile(batch) for _ in range(runs)])

    def evaluate(self, feeds: Mapping[str, Any], labels: Any = None) -> Score:
        """Scores a batch on this rank, with dropout off and the running statistics."""
        score = self._handle.evaluate(self._batch(feeds, labels, False))
        return Score(score.loss, score.count, score.accuracy)

    def weights(self) -> dict[str, NDArray[Any]]:
        """Gives copies of the weights that training changes."""
        return {name: to_numpy(tensor) for name, tensor in self._handle.weights().items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replaces some of those, or none if one does not fit. The optimizer's states stay."""
        self._handle.set_weights({name: share(value) for name, value in weights.items()})

    def save_adapters(self, path: Path) -> None:
        """Writes the adapters, and whatever else trains, as safetensors for `load_adapters`."""
        write_adapters(pathlib.Path(_check_path(path)), self.weights(), self._handle.metadata())

    def save(self, path: Path, *, training: bool = False) -> None:
        """Writes the model as it was given, with the present weights.

        It predicts as `evaluate` does, with its adapters merged. With `training`, those and its
        mode stay as they were in the file.
        """
        self._handle.save(_check_path(path), bool(training))

    def save_checkpoint(self, path: Path, note: str = "") -> None:
        """Writes all that the next steps depend on, and `note`, whole or not at all."""
        self._handle.save_checkpoint(_check_path(path), str(note))

    def load_checkpoint(self, path: Path, check: Callable[[str], None] | None = None) -> str:
        """Goes on from a checkpoint of this model, and gives its note.

        `check` sees the note first. If it raises, the trainer stays as it was.
        """
        return self._handle.load_checkpoint(_check_path(path), check)

    def close(self) -> None:
        """Gives the trainer's memory back."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
