"""Each failure has a class that tells a program what to do about it."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import syclone
from syclone import (
    ConvergenceError,
    DeviceError,
    Error,
    InputError,
    ModelError,
    OutOfMemoryError,
    ops,
)

CLASSES = [ModelError, InputError, DeviceError, OutOfMemoryError, ConvergenceError]
TABLE = np.float32([1, 2, 3])


def lookup():
    return syclone.trace(lambda at: ops.weight("table", TABLE)[at], at=("int64", ["n"]))


def line():
    graph = syclone.trace(lambda x: x * ops.weight("w", TABLE), x=("float32", ["n", 3]))
    return syclone.Trainer(graph, "mse", device="cpu")


@pytest.mark.parametrize("kind", CLASSES)
def test_each_class_is_an_error_and_no_other_class(kind):
    assert kind.__bases__ == (Error,)
    # Pools of processes send errors back this way.
    assert type(pickle.loads(pickle.dumps(kind("why")))) is kind


def test_a_model_that_cannot_be_read(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.onnx"):
        syclone.Session(tmp_path / "absent.onnx", "cpu")
    with pytest.raises(ModelError):
        syclone.Session(b"not a model", "cpu")


def test_a_model_that_cannot_be_built():
    with pytest.raises(ModelError, match="MatMul"):
        syclone.trace(lambda x: x @ x, x=("float32", [2, 3]))
    with pytest.raises(ModelError, match="absent"):
        syclone.vmap(lookup(), ["absent"])
    with pytest.raises(ModelError, match="absent"):
        syclone.grad(lookup(), lookup().outputs[0].name, "absent")


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({}, "missing"),
        ({"at": np.int64([0]), "other": np.int64([0])}, "other"),
        ({"at": np.int64([[0]])}, "shape|dimensions"),
        ({"at": np.complex64([0])}, "complex64"),
        ({"at": np.int64([3])}, "out of range"),
    ],
)
def test_inputs_that_do_not_fit(device, feeds, cause):
    session = syclone.Session(lookup(), device)
    with pytest.raises(InputError, match=cause):
        session.run(None, feeds)


def test_sizes_that_clash_only_in_a_run():
    graph = syclone.trace(lambda a, b: a @ b, a=("float32", [2, "m"]), b=("float32", ["n", 2]))
    with pytest.raises(InputError, match="MatMul"):
        syclone.Session(graph, "cpu").run(
            None, {"a": np.eye(2, 3, dtype="f"), "b": np.eye(2, dtype="f")}
        )


def test_a_batch_that_does_not_fit():
    weight = np.eye(2, dtype="f")
    graph = syclone.trace(lambda x: x @ ops.weight("w", weight), x=("float32", ["n", 2]))
    trainer = syclone.Trainer(graph, device="cpu")
    with pytest.raises(InputError, match="out of range"):
        trainer.step({"x": weight}, np.int64([0, 2]))
    with pytest.raises(InputError, match="missing"):
        trainer.step({}, np.int64([0, 1]))


@pytest.mark.parametrize("name", ["abacus", "cuda:99"])
def test_a_device_that_is_absent(name):
    with pytest.raises(DeviceError, match=name):
        syclone.Session(lookup(), name)


def test_memory_that_runs_out(python):
    code = """
import resource, numpy as np, syclone
graph = syclone.trace(lambda x: x[:, None] * x, x=("float32", ["n"]))
session = syclone.Session(graph, "cpu", threads=1)
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**30, -1))
try:
    session.run(None, {"x": np.ones(2**15, "f")})
except syclone.Error as error:
    print(type(error).__name__)
"""
    assert python(code) == "OutOfMemoryError"


def test_a_solver_that_does_not_converge():
    """The error passes through the node's name and the run, which must both leave its class."""
    matrix = syclone.sparse.CSR(scipy.sparse.diags_array(np.arange(1.0, 41)).tocsr())
    with pytest.raises(ConvergenceError, match=r"Solve node.*: CG did not converge"):
        matrix.solve(np.ones(40), "cg", max_iterations=2)


def test_an_option_that_is_wrong_has_no_special_class():
    with pytest.raises(Error, match="unknown precision") as caught:
        syclone.Session(lookup(), "cpu", precision="fp7")
    assert type(caught.value) is Error


ROW = ("float32", [3])


@pytest.mark.parametrize(
    ("kind", "action", "cause"),
    [
        (ModelError, lambda: syclone.Graph(3), "of type int"),
        (ModelError, lambda: syclone.Graph("hf:owner"), "names no model"),
        (ModelError, lambda: syclone.trace(lambda x: x[0, 0], x=ROW), "cannot index"),
        (ModelError, lambda: syclone.trace(lambda x: 3, x=ROW), "expected values"),
        (InputError, lambda: syclone.Session(lookup(), "cpu").run(None, {"at": "one"}), "'at'"),
        (InputError, lambda: syclone.sparse.CSR(TABLE), "expected a matrix"),
        (InputError, lambda: syclone.sparse.CSR("absent.mtx"), "absent.mtx"),
        (InputError, lambda: syclone.fit(line(), {"z": TABLE}), "lacks"),
        (InputError, lambda: line().step({"x": TABLE[None]}, "one"), "the labels"),
        (Error, lambda: syclone.Session(lookup(), "cpu", threads=0), "threads is 0"),
        (Error, lambda: syclone.fit(line(), {}, epochs=0), "epochs is 0"),
    ],
)
def test_python_code_chooses_classes_by_the_same_rules(kind, action, cause):
    with pytest.raises(Error, match=cause) as caught:
        action()
    assert type(caught.value) is kind
