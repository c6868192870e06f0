"""Times ensembles of 500 trees against ONNX Runtime on the CPU: python -m bench.trees

Both sides run the same file, from and to NumPy arrays, and must agree. A classifier is timed with
its probabilities as a matrix, and as the list of dicts that converters write by default.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import datasets, ensemble

import syclone
from bench import measure
from bench.sides import onnxruntime_session

TREES, FEATURES, TRAINING_ROWS = 500, 30, 5000


def _models(x: Any, classes: Any) -> Iterator[tuple[str, Any]]:
    real = x[:, 0] * x[:, 1] + np.sin(x[:, 2]) + classes
    types = [("X", FloatTensorType([None, FEATURES]))]
    forest = ensemble.RandomForestClassifier(TREES, n_jobs=-1, random_state=0).fit(x, classes)
    yield "random forest", skl2onnx.to_onnx(forest, x[:1], options={"zipmap": False})
    yield "the same, as dicts", skl2onnx.to_onnx(forest, x[:1])
    shallow = ensemble.RandomForestRegressor(
        TREES, max_depth=8, max_features=0.2, n_jobs=-1, random_state=0
    )
    yield "regression forest, depth 8", skl2onnx.to_onnx(shallow.fit(x, real), x[:1])
    leafwise = lightgbm.LGBMRegressor(n_estimators=TREES, verbose=-1).fit(x, real)
    yield "LightGBM", onnxmltools.convert_lightgbm(leafwise, initial_types=types)
    levelwise = xgboost.XGBClassifier(n_estimators=TREES, learning_rate=0.03).fit(x, classes % 2)
    yield "XGBoost", onnxmltools.convert_xgboost(levelwise, initial_types=types)


def _scores(results: Sequence[Any]) -> Any:
    last = results[-1]
    return np.array([list(row.values()) for row in last]) if isinstance(last, list) else last


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 100, 10_000])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(arguments)
    onnxruntime.set_default_logger_severity(4)
    x, classes = datasets.make_classification(
        TRAINING_ROWS + max(options.rows), FEATURES, n_informative=15, n_classes=3, random_state=0
    )
    x = x.astype("float32")
    failed = False
    for name, model in _models(x[:TRAINING_ROWS], classes[:TRAINING_ROWS]):
        ours = syclone.Session(model, options.device, options.threads)
        theirs = onnxruntime_session(model.SerializeToString(), options.threads)
        for rows in options.rows:
            feeds = {"X": x[TRAINING_ROWS:][:rows]}
            runs = {
                "ours": functools.partial(ours.run, None, feeds),
                "theirs": functools.partial(theirs.run, None, feeds),
            }
            found, wanted = (_scores(run()) for run in runs.values())
            is_right = np.allclose(found, wanted, rtol=1e-4, atol=1e-4)
            times = measure.take_turns(runs, measure.time_on_host, options.rounds, 0.1)
            own, other = (statistics.median(times[side]) * 1e6 for side in runs)
            verdict = f"{other / own:5.2f}x" if is_right else "WRONG"
            print(f"{name:28}{rows:7} rows {own:10.1f} us against {other:10.1f} us  {verdict}")
            failed |= not is_right
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
