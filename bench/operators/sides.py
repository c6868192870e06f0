"""Runs a row in Syclone and in its peers, and compares what they give."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
import scipy.fft
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as refusals

import syclone
from bench.operators.row import Built, Row
from bench.sides import Run, capture, onnxruntime_session

_EPSILONS = {"float16": 2, "float32": 25, "float64": 25}
#: A sample's mean, and its deviation, may be this many standard errors from the peer's.
_STANDARD_ERRORS = 8


def run_syclone(session: syclone.Session, built: Built, *, in_place: bool = False) -> Run:
    """On a GPU, the inputs stay there, and so do the results."""
    if not str(session.device).startswith("cuda"):
        return lambda: session.run(None, built.feeds)
    feeds = {
        name: syclone.to_device(getattr(x, "values", x), session.device)
        for name, x in built.feeds.items()
    }
    out = {}
    # Without inputs, the results would go to the host.
    if in_place or not feeds:
        results = zip(session.get_outputs(), session.run(None, feeds), strict=True)
        out = {port.name: syclone.to_device(y, session.device) for port, y in results}
    stream = torch.cuda.current_stream().cuda_stream
    return lambda: session.run(None, feeds, out=out, stream=stream)


def run_onnxruntime(built: Built, threads: int) -> Run | None:
    """None if it has no kernel for the row."""
    if not isinstance(built.model, bytes):
        return None
    onnxruntime.set_default_logger_severity(4)
    try:
        session = onnxruntime_session(built.model, threads)
    except (refusals.NotImplemented, refusals.Fail, refusals.InvalidGraph):
        return None
    return lambda: session.run(None, built.feeds)


def run_scipy(row: Row, built: Built, threads: int) -> Run | None:
    function = row.scipy
    if function is None:
        return None

    def run() -> object:
        with scipy.fft.set_workers(threads):
            return function(*built.arrays)

    return run


def _to_torch(x: Any, device: str) -> torch.Tensor:
    if isinstance(x, np.ndarray):
        return torch.from_numpy(x).to(device)
    csr = x.to_scipy()
    parts = map(torch.from_numpy, (csr.indptr, csr.indices, csr.data))
    return torch.sparse_csr_tensor(*parts, check_invariants=True, size=csr.shape).to(device)  # type: ignore[arg-type, misc]


def _with_default_device(run: Run, device: str) -> Run:
    """That slows each call, so it is only for a function that makes tensors of its own."""
    with contextlib.suppress(RuntimeError):
        if all(y.is_cuda for y in _listed(run())):
            return run

    def placed() -> object:
        with torch.device(device):
            return run()

    return placed


def _as_graph(run: Run, is_random: bool) -> Run | None:
    """None if it waits for the device, or launches on a stream that is not captured."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        run()
    except RuntimeError:
        return None
    finally:
        torch.cuda.set_sync_debug_mode("default")
    replay = capture(run)
    pairs = zip(as_arrays(replay()), as_arrays(run()), strict=True)
    return replay if is_random or all(np.allclose(*pair, atol=1e-3) for pair in pairs) else None


def run_pytorch(row: Row, built: Built, device: str) -> Run | None:
    """On a GPU it is replayed as a graph where it can be."""
    function = row.pytorch
    if function is None:
        return None
    tensors = [_to_torch(x, device) for x in built.arrays]

    def run() -> object:
        return function(*tensors)

    if device == "cpu":
        return run
    eager = _with_default_device(run, device)
    return _as_graph(eager, row.is_random) or eager


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else [results]


def as_arrays(results: Any) -> list[np.ndarray]:
    on_host = (x.cpu() if isinstance(x, torch.Tensor) else x for x in _listed(results))
    return [np.array(x.numpy() if hasattr(x, "numpy") else x) for x in on_host]


def _find_fault(row: Row, ours: np.ndarray, theirs: np.ndarray) -> str | None:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return (
            f"{ours.dtype}{list(ours.shape)}, but the peer has {theirs.dtype}{list(theirs.shape)}"
        )
    if ours.dtype == object:
        return None if ours.tolist() == theirs.tolist() else "strings or maps differ"
    found, wanted = ours.astype("float64"), theirs.astype("float64")
    if row.is_random:
        bound = _STANDARD_ERRORS * wanted.std() / wanted.size**0.5
        found, wanted = (np.array([x.mean(), x.std()]) for x in (found, wanted))
    elif ours.dtype.kind == "f":
        rounding = _EPSILONS[ours.dtype.name] * float(np.finfo(ours.dtype).eps)
        # Terms of a typical element's size may have cancelled in any.
        bound = (row.tolerance or rounding) * (abs(wanted) + 2 * np.quantile(abs(wanted), 0.9))
    else:
        bound = int(row.tolerance or 0)
    wrong = ~(abs(found - wanted) <= bound)
    if not wrong.any():
        return None
    return f"{wrong.sum()} of {wrong.size} differ, as {found[wrong][0]} from {wanted[wrong][0]}"


def _contents(x: np.ndarray) -> object:
    return x.tolist() if x.dtype == object else x.tobytes()


def find_fault(row: Row, ours: Run, peer: Run) -> str | None:
    """Compares each element with the peer's, and with that of a second run."""
    first, second, wanted = (as_arrays(run()) for run in (ours, ours, peer))
    for found, again, theirs in zip(first, second, wanted, strict=True):
        if not row.is_random and _contents(found) != _contents(again):
            return "a second run gives other bits"
        if fault := _find_fault(row, found, theirs):
            return fault
    return None
