"""Times a 2048-cubed SGEMM against the FMA peak, and on one thread against several."""

import argparse
import sys
import timeit

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import syclone
from bench import measure

SIZE = 2048
OPERATIONS = 2 * SIZE**3


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gemm", description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, a.shape)] for name in "ac"]
    product = helper.make_node("MatMul", ["a", "b"], ["c"])
    graph = helper.make_graph(
        [product], "gemm", ports[0], ports[1], [numpy_helper.from_array(b, "b")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    one, many = (syclone.Session(model, "cpu", threads) for threads in (1, options.threads))
    c = np.empty_like(a)

    def time_on(session: syclone.Session) -> float:
        """Takes the best of a few runs, as the measure of the peak does."""
        return min(timeit.repeat(lambda: session.run(None, {"a": a}, out={"c": c}), number=1))

    rates, shares, gains = [], [], []
    for _ in range(options.rounds):
        alone, together = time_on(one), time_on(many)
        rates.append(OPERATIONS / together / 1e9)
        shares.append(100 * OPERATIONS / together / many.roofline().operations_per_second)
        gains.append(alone / together)
    for title, samples in (
        ("GFLOP/s", rates),
        ("% of the FMA peak", shares),
        ("x one thread", gains),
    ):
        spread = measure.Spread.of(samples)
        print(f"{spread.median:7.2f} {title} ({spread.p10:.2f} to {spread.p90:.2f})")
    exact = a.astype(np.float64) @ b
    error = np.linalg.norm(c - exact) / np.linalg.norm(exact)
    print(f"{error:7.1e} relative error")
    return 0 if error < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())
