"""One case gives a comparison with an oracle, a gradient check and a timing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest

import syclone
from gradients import (
    DEVICES,
    as_wide,
    assert_all_close,
    check_finite_differences,
    check_vmap,
    differentiate,
    pytorch_gradients,
    run_gradients,
    widened,
    with_inputs,
)
from networks import TUNED, assert_close, empty_tuning_cache, oracle, run_guarded

#: An odd number, so that the work divides unevenly.
THREADS = 3

#: Winograd's transforms amplify rounding errors, the more so the larger their tile.
METHOD_TOLERANCE = 2e-5

#: For a gradient in float32, against PyTorch's in float64.
GRADIENT_TOLERANCE = 2e-5


def try_methods(model, feeds, device, precision):
    """Yields sessions, and their method for each problem, until all that the tuner knows have run.

    It overwrites the tuning cache, of which each test has its own.
    """
    setup = (device, THREADS, precision)
    cache = empty_tuning_cache(*setup)
    header = cache.read_text()
    kernels = syclone.Session(model, *setup).profile(feeds, 1).kernels
    offers = {kernel.problem: kernel.methods for kernel in kernels if kernel.problem}
    for turn in range(max(map(len, offers.values()), default=1)):
        chosen = {problem: names[turn % len(names)] for problem, names in offers.items()}
        cache.write_text(header + "".join(f"{p}\t{name}\n" for p, name in chosen.items()))
        session = syclone.Session(model, *setup)
        ran = session.profile(feeds, 1).kernels
        assert {k.problem: k.method for k in ran if k.problem} == chosen
        yield session, chosen


@dataclass
class Case:
    """A small model, its inputs, and how to judge its results."""

    model: onnx.ModelProto | syclone.Graph
    feeds: dict[str, np.ndarray]
    #: The same computation in PyTorch. Only the gradient check needs it.
    function: Callable | None = None

    #: The right outputs, by default ONNX Runtime's.
    expected: Sequence[np.ndarray] | None = None
    precision: str = "fp32"
    #: These two are `assert_close`'s.
    tolerance: float | None = None
    magnitude: float | np.ndarray | None = None

    #: The inputs and weights that `function` takes, which get gradients. By default, the inputs.
    operands: Sequence[str] | None = None
    #: Moves an input to where the function has a well-conditioned gradient.
    domain: Callable[[np.ndarray], np.ndarray] | None = None
    #: False at ties and kinks, where finite differences say nothing.
    smooth: bool = True
    #: The model in float64. A traced graph needs it given.
    wide: syclone.Graph | None = None

    @classmethod
    def of(cls, net, outputs, function=None, **options):
        """`outputs` is one name or several."""
        names = [outputs] if isinstance(outputs, str) else outputs
        return cls(net.model(*names), net.feeds, function, **options)

    def compare(self, device):
        """Checks the outputs on a device, and returns the names of the kernels that ran."""
        session = syclone.Session(self.model, device, THREADS, self.precision)
        self._check_session(session, self._wanted(), self.tolerance)
        return session.prepare({name: x.shape for name, x in self.feeds.items()}).kernels

    def compare_methods(self, device):
        """Checks the outputs under each method that the tuner may choose, and returns those."""
        wanted, methods = self._wanted(), set()
        for session, chosen in try_methods(self.model, self.feeds, device, self.precision):
            self._check_session(session, wanted, self.tolerance or METHOD_TOLERANCE)
            methods |= set(chosen.values())
        return methods

    def check_gradients(self):
        """Checks the gradients of all outputs for all float operands, on every device."""
        model, feeds = self.model, self.feeds
        if self.operands:
            model, feeds = with_inputs(model, feeds, self.operands)
        if self.domain:
            feeds = {name: self.domain(x) for name, x in feeds.items()}
        of = [info.name for info in syclone.Graph(model).outputs]
        wrt = [name for name, x in feeds.items() if x.dtype.kind == "f"]
        wanted = self._check_in_float64(self.wide or widened(model), as_wide(feeds), of, wrt)

        gradient, seeded = differentiate(model, feeds, of, wrt)
        for device in DEVICES:
            for kernels in (TUNED, "portable") if device == "cpu" else (TUNED,):
                with pytest.MonkeyPatch.context() as patch:
                    patch.setenv("SYCLONE_KERNELS", kernels)
                    found = run_gradients(gradient, seeded, wrt, device)
                assert_all_close(found, wanted, GRADIENT_TOLERANCE)

        saved = bytes(gradient)
        onnx.checker.check_model(saved, full_check=True)
        assert_all_close(run_gradients(saved, seeded, wrt), wanted, GRADIENT_TOLERANCE)
        assert_all_close(oracle(saved, seeded)[-len(wrt) :], wanted, GRADIENT_TOLERANCE)

    def time(self, device, threads, rounds, turn_seconds):
        """Checks the outputs, then gives the seconds of a run in each round.

        Syclone's come first, and then those of ONNX Runtime on the CPU. Both run from and to
        the host's memory.
        """
        from bench import measure, sides  # They load PyTorch, which most tests can do without.

        ours = syclone.Session(self.model, device, threads, self.precision)
        self._check_session(ours, self._wanted(), self.tolerance)
        onnxruntime.set_default_logger_severity(4)
        theirs = sides.onnxruntime_session(self.model.SerializeToString(), threads)
        runs = {
            "ours": lambda: ours.run(None, self.feeds),
            "theirs": lambda: theirs.run(None, self.feeds),
        }
        times = measure.take_turns(runs, measure.time_on_host, rounds, turn_seconds)
        return times["ours"], times["theirs"]

    def _wanted(self):
        return self.expected or oracle(self.model, self.feeds)

    def _check_session(self, session, wanted, tolerance):
        """A second run, into guarded memory, must give the same bits."""
        results = session.run(None, self.feeds)
        replays = run_guarded(session, self.feeds, results)
        for result, reference, replayed in zip(results, wanted, replays, strict=True):
            assert_close(result, reference, tolerance, self.magnitude)
            np.testing.assert_array_equal(result, replayed)

    def _check_in_float64(self, model, feeds, of, wrt):
        """Checks the rules themselves, to the second order and under vmap. Returns PyTorch's."""
        if self.smooth:
            gradient, seeded, found = check_finite_differences(model, feeds, of, wrt)
        else:
            gradient, seeded = differentiate(model, feeds, of, wrt)
            found = run_gradients(gradient, seeded, wrt)
        seeds = [seeded[f"{name}_grad"] for name in of]
        wanted = pytorch_gradients(self.function, feeds.values(), seeds)
        assert_all_close(found, wanted, 1e-6)
        for over in (wrt[:1], [*wrt[1:], f"{of[0]}_grad"]):
            check_vmap(gradient, seeded, over)
        if self.smooth:
            slopes = [f"{name}_grad" for name in wrt]
            check_finite_differences(gradient, seeded, slopes, wrt, tolerance=1e-5, seed=3)
        return wanted
