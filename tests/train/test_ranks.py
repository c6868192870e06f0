"""Training under mpirun."""

import json
import subprocess
import sys

import numpy as np
import pytest

from networks import relative_error
from processes import MPICH, MPIRUN, OPTIONS, launch

pytestmark = pytest.mark.skipif(MPIRUN is None, reason="needs Open MPI")

#: The first matrix fills a bucket of its own.
START = """
import os, signal, sys
import numpy as np, syclone
from syclone import ops
rng = np.random.default_rng(0)
def draw(*shape):
    return np.float32(rng.standard_normal(shape) / np.sqrt(shape[0]))
def model(x):
    hidden = ops.tanh(x @ ops.weight("a", draw(4, 1100))) @ ops.weight("b", draw(1100, 1000))
    return ops.tanh(hidden) @ ops.weight("c", draw(1000, 3))
graph = syclone.trace(model, x=("float32", ["n", 4]))
x = draw(1, 23 * 4).reshape(23, 4)
labels = np.where(np.arange(23) % 5, x[:, :3].argmax(1), -100)
"""


@pytest.fixture(params=["openmpi", "mpich"])
def mpi(request):
    if request.param == "mpich" and not MPICH.exists():
        pytest.skip("needs MPICH, which `make build` installs")
    return request.param


def run(ranks, code, folder, mpi="openmpi", **environment):
    return launch(ranks, ["-c", START + code], folder, mpi, **environment)


def test_ranks_give_the_weights_of_one(tmp_path, device, mpi):
    if mpi == "mpich" and device != "cpu":
        pytest.skip("MPI sees only host memory, whatever the device")
    code = f"""
optimizer, device = syclone.SGD(0.01, 0.9), "{device.split(":")[0]}"
trainer = syclone.Trainer(graph, optimizer=optimizer, device=device, clip_norm=2, accumulate=2)
losses = [trainer.step({{"x": x[:size]}}, labels[:size]) for size in (23, 7, 3, 2, 16, 2)]
own = np.array_split(np.arange(23), trainer.ranks)[trainer.rank]
losses += [trainer.step({{"x": x[own]}}, labels[own]) for _ in range(2)]
data = {{"x": x, "labels": labels}}
epoch, = syclone.fit(trainer, data, 1, 7, validation=data, checkpoint=f"state{{trainer.ranks}}")
assert (trainer.times.communication > 0) == (trainer.ranks > 1)
losses += [epoch.loss, epoch.validation.loss]
np.savez(f"{{trainer.rank}} of {{trainer.ranks}}", losses=losses, **trainer.weights())
"""
    for ranks in (1, 2, 4) if device == "cpu" else (1, 2):
        done = run(ranks, code, tmp_path, mpi)
        assert done.returncode == 0, done.stderr
        alone, *each = (
            dict(np.load(tmp_path / f"{rank}.npz"))
            for rank in ("0 of 1", *(f"{r} of {ranks}" for r in range(ranks)))
        )
        for name, value in alone.items():
            assert relative_error(each[0][name], value) < 1e-5
            # Only the order of a batch's sum differs, which moves a weight by a few roundings.
            np.testing.assert_allclose(each[0][name], value, rtol=1e-5, atol=1e-6)
        np.testing.assert_equal(each, [each[0]] * ranks)


def test_ranks_start_from_the_first_ones_weights(tmp_path, mpi):
    code = """
rng = np.random.default_rng(os.getpid())
trainer = syclone.Trainer(syclone.trace(model, x=("float32", ["n", 4])), device="cpu")
np.savez(str(trainer.rank), **trainer.weights())
"""
    assert run(2, code, tmp_path, mpi).returncode == 0
    np.testing.assert_equal(*(dict(np.load(tmp_path / f"{rank}.npz")) for rank in range(2)))


@pytest.mark.parametrize(
    ("fate", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "signal 9"),
        ("sys.exit(0)", "rank has ended"),  # Either rank may be the first to say so.
        ("1 / 0", "ZeroDivisionError"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "has not answered in 3 s"),
    ],
)
def test_a_lost_rank_ends_the_job(tmp_path, mpi, fate, message):
    code = f"""
trainer = syclone.Trainer(graph, device="cpu")
for step in range(3):
    if step == trainer.rank == 1:
        {fate}
    trainer.step({{"x": x}}, labels)
"""
    done = run(2, code, tmp_path, mpi, **({"SYCLONE_MPI_TIMEOUT": "3"} if "STOP" in fate else {}))
    assert done.returncode != 0
    assert message in done.stdout + done.stderr


def test_a_step_that_fails_on_one_rank_fails_on_all(tmp_path, mpi):
    code = """
trainer = syclone.Trainer(graph, device="cpu")
try:
    trainer.step({"x": x}, np.where(np.arange(23) == 22, 7, labels))
except syclone.InputError as error:
    print(error)
assert trainer.updates == 0 < trainer.step({"x": x}, labels)
"""
    done = run(2, code, tmp_path, mpi)
    assert done.returncode == 0, done.stderr
    assert "failed on another rank" in done.stdout
    assert "index is out of range" in done.stdout


def test_one_ranks_gradient_that_is_not_finite_changes_nothing(tmp_path, device):
    code = f"""
def model(x):
    return ops.sqrt((x * x) @ ops.weight("w", 1 + abs(draw(4, 3))))
graph = syclone.trace(model, x=("float32", ["n", 4]))
for n in (1, 2):
    spoiled, clean = (syclone.Trainer(graph, device="{device}", accumulate=n) for _ in range(2))
    for size in (23, 1, 9, 23):
        try:
            spoiled.step({{"x": x * (np.arange(23) != 21)[:, None]}}, labels)
        except syclone.Error as error:
            print(error)
        batch = {{"x": x[1:][:size]}}, labels[1:][:size]
        assert spoiled.step(*batch) == clean.step(*batch)
    np.testing.assert_equal(spoiled.weights(), clean.weights())
"""
    done = run(2, code, tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("gradients are not finite") == 16


@pytest.mark.parametrize(
    ("ranks", "binding"), [(1, "none"), (1, "hwthread"), (2, "none"), (2, "hwthread")]
)
def test_ranks_share_the_cores_or_say_why_not(tmp_path, ranks, binding):
    code = "sys.stdout.write(str(syclone.ranks.session(graph, 'cpu').threads) + ' ')"
    cores = int(run(1, code, tmp_path).stdout)
    if cores < 2:
        pytest.skip("needs two cores")
    command = [MPIRUN, *OPTIONS, "--bind-to", binding, "-n", str(ranks), sys.executable]
    done = subprocess.run(
        [*command, "-c", START + code], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    threads = cores // ranks if binding == "none" else 1
    assert done.stdout.split() == [str(threads)] * ranks
    assert done.stderr.count("--bind-to none") == (threads < cores // ranks)


def test_the_command_speaks_once(tmp_path):
    assert (
        run(
            1, "graph.save('model.onnx'); np.savez('data.npz', x=x, labels=labels)", tmp_path
        ).returncode
        == 0
    )
    done = launch(
        2,
        "-m syclone train model.onnx --data data.npz -o out.onnx --device cpu --json".split(),
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ranks"] == 2
    assert (tmp_path / "out.onnx").exists()


def test_mpi_is_loaded_only_for_several_ranks(tmp_path):
    code = "syclone.Trainer(graph, device='cpu')\n"
    code += "assert 'libmpi' not in open('/proc/self/maps').read()"
    assert run(1, code, tmp_path).returncode == 0
    done = run(1, code, tmp_path, SLURM_STEP_NUM_TASKS="2", SYCLONE_MPI_LIBRARY="absent.so")
    assert "MPI does not load (absent.so" in done.stderr
    done = run(1, code, tmp_path, SLURM_STEP_NUM_TASKS="2", SYCLONE_MPI_LIBRARY="libm.so.6")
    assert "neither Open MPI nor MPICH" in done.stderr


def test_a_program_may_start_and_end_mpi_itself(tmp_path, mpi):
    """It loads the library for itself alone, as mpi4py does, and that one must be taken."""
    library = MPICH / "lib/libmpi.so.12" if mpi == "mpich" else "libmpi.so.40"
    code = f"""
import ctypes
mpi, serialized = ctypes.CDLL("{library}"), 2
assert mpi.MPI_Init_thread(None, None, serialized, ctypes.byref(ctypes.c_int())) == 0
assert syclone.ranks.sum(np.ones(1)) == 2
assert mpi.MPI_Finalize() == 0
"""
    done = run(2, code, tmp_path, mpi, SYCLONE_MPI_LIBRARY="absent.so")
    assert done.returncode == 0, done.stderr


def test_programs_sum_over_the_ranks(tmp_path, mpi):
    code = """
from syclone import ranks
assert ranks.sum(np.float32(ranks.part(10)).sum()) == 45
term = np.full([3, 2], ranks.rank() + 1.0).T
np.testing.assert_array_equal(ranks.sum(term), np.full([2, 3], sum(range(ranks.count() + 1))))
assert (term == ranks.rank() + 1).all()
assert ranks.session(graph, "cpu").threads <= max(os.cpu_count() // ranks.count(), 1)
for bad in (np.ones(2, int), np.ones(1 + ranks.rank())):
    try:
        ranks.sum(bad)
    except syclone.Error as error:
        print(error)
"""
    for ranks in (1, 3):
        done = run(ranks, code, tmp_path, mpi)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("expected float32 or float64") == ranks
        assert done.stdout.count("another one something else") == (ranks > 1) * ranks
