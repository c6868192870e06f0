"""The processes that `mpirun` or `srun` has started together. One started alone is rank 0 of 1."""

import atexit
from typing import Any

from numpy.typing import NDArray

from syclone import _core
from syclone.device import Device
from syclone.graph import Model
from syclone.session import Session, make_options
from syclone.tensor import share, to_numpy

__all__ = ["count", "part", "rank", "session", "sum"]

atexit.register(_core.leave_ranks)


def rank() -> int:
    """This process's number, from 0."""
    return _core.rank()


def count() -> int:
    """How many processes were started together."""
    return _core.rank_count()


def part(size: int) -> range:
    """This rank's share of `range(size)`."""
    return range(size * rank() // count(), size * (rank() + 1) // count())


def sum(term: Any) -> NDArray[Any]:
    """Adds up an array of float32 or float64. All ranks must call it, with one type and shape."""
    return to_numpy(_core.sum_over_ranks(share(term)))


def session(model: Model, device: str | Device = "auto", precision: str = "fp32") -> Session:
    """A session on this rank's share of its machine: one of the GPUs, or some of the cores."""
    options = _core.place_rank(make_options(device, None, precision, None))
    return Session(model, options.device, options.threads or None, precision)
