"""Whatever ends a run, `fit` and `syclone train` keep its work, and resume only their own."""

import hashlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import syclone
from networks import Draw
from processes import MPIRUN, launch
from syclone import SGD, Error, Trainer, ops
from syclone.cli import main
from syclone.data import fingerprints

TRAIN = "train model.onnx --data data.npz --device cpu --batch-size 8 -o out.onnx".split()
MODEL_BYTES = 64 * 64 * 4  # A checkpoint has three times as many.


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("model.onnx", "other.onnx")):
        weight = Draw(seed).array([64, 64]) / 8
        syclone.trace(lambda x, w=weight: x @ ops.weight("w", w), x=("float32", ["n", 64])).save(
            name
        )
    x = Draw(2).array([40, 64])
    np.savez("data.npz", x=x, labels=x.argmax(1))
    return {"x": x, "labels": x.argmax(1)}


@contextmanager
def room_for_a_model_only():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MODEL_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def disturb(monkeypatch):
    """Has something happen before a step, or after it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.

    def disturb(number, action, is_after=False):
        step, pending = Trainer.step, [action]

        def disturbed(self, *batch, **options):
            is_due = self.steps == number - 1 and pending
            if is_due and not is_after:
                pending.pop()()
            loss = step(self, *batch, **options)
            if is_due and is_after:
                pending.pop()()
            return loss

        monkeypatch.setattr(Trainer, "step", disturbed)

    yield disturb
    signal.signal(signal.SIGINT, handler)


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def fail():
    raise Error("no luck")


def weight_of(model):
    return Trainer(model, device="cpu").weights()["w"]


def unbroken(epochs):
    trainer = Trainer("model.onnx", device="cpu")
    syclone.fit(trainer, "data.npz", epochs, 8)
    return trainer.weights()["w"]


@pytest.mark.parametrize(
    ("action", "is_after", "raised", "steps"),
    [(press_ctrl_c, False, KeyboardInterrupt, 7), (fail, False, Error, 6), (fail, True, Error, 7)],
)
def test_fit_goes_on_where_it_was_stopped(data, disturb, action, is_after, raised, steps):
    disturb(7, action, is_after)
    with pytest.raises(raised):
        syclone.fit(Trainer("model.onnx", device="cpu"), data, 3, 8, checkpoint="state")
    trainer = Trainer("model.onnx", device="cpu")
    trainer.load_checkpoint("state")
    assert trainer.steps == steps
    syclone.fit(trainer, "data.npz", 3, 8, checkpoint="state")
    np.testing.assert_array_equal(trainer.weights()["w"], unbroken(3))


def test_a_validation_that_was_stopped_is_done_again(data, disturb, monkeypatch):
    def fit(**options):
        return syclone.fit(
            Trainer("model.onnx", device="cpu"), data, 2, 8, validation=data, **options
        )

    evaluate = Trainer.evaluate
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "evaluate", lambda *given: press_ctrl_c() or evaluate(*given))
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoint="state")
    assert fit(checkpoint="state") == fit()


def test_a_signal_that_is_ignored_stays_so(data, disturb):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    disturb(2, press_ctrl_c)
    assert len(syclone.fit(Trainer("model.onnx"), data, 2, 8, checkpoint="state")) == 2


def test_weights_that_diverged_do_not_replace_a_checkpoint(data):
    syclone.fit(Trainer("model.onnx", optimizer=SGD(0.1)), data, 1, 8, checkpoint="state")
    before = Path("state").read_bytes()
    with pytest.raises(Error, match=r"the loss is|not finite"):
        syclone.fit(Trainer("model.onnx", optimizer=SGD(3e38)), data, 9, 8, checkpoint="state")
    assert Path("state").read_bytes() == before


def test_a_checkpoint_that_does_not_fit_ends_nothing(data, capsys):
    trainer = Trainer("model.onnx", device="cpu")
    with room_for_a_model_only():
        with pytest.warns(UserWarning, match="cannot write the checkpoint"):
            syclone.fit(trainer, data, 2, 8, checkpoint="state", checkpoint_seconds=0)
        assert main([*TRAIN, "--epochs", "2", "--checkpoint-seconds", "0"]) == 0
    assert "cannot write the checkpoint" in capsys.readouterr().err
    np.testing.assert_array_equal(trainer.weights()["w"], unbroken(2))
    np.testing.assert_array_equal(weight_of("out.onnx"), unbroken(2))


def test_the_weights_are_kept_where_no_checkpoint_fits(disturb, capsys):
    disturb(5, press_ctrl_c)
    with room_for_a_model_only():
        assert main([*TRAIN, "--epochs", "3"]) == 130
    assert "saved in 'out.step-5.onnx'" in capsys.readouterr().err
    np.testing.assert_array_equal(weight_of("out.step-5.onnx"), unbroken(1))
    assert not Path("out.onnx").exists()


def test_fit_keeps_the_weights_of_a_run_that_is_stopped_as_it_ends(data, disturb):
    trainer, options = Trainer("model.onnx", device="cpu"), {"on_epoch": lambda *_: press_ctrl_c()}
    with (
        room_for_a_model_only(),
        pytest.warns(UserWarning, match=r"checkpoint|saved in"),
        pytest.raises(KeyboardInterrupt),
    ):
        syclone.fit(trainer, data, 1, 8, checkpoint="state", **options)
    np.testing.assert_array_equal(weight_of("state.step-5.onnx"), unbroken(1))


def test_an_error_leaves_a_checkpoint_and_the_weights(disturb):
    disturb(6, fail)
    assert main([*TRAIN, "--epochs", "3"]) == 1
    np.testing.assert_array_equal(weight_of("out.step-5.onnx"), unbroken(1))
    assert main([*TRAIN, "--epochs", "3"]) == 0
    np.testing.assert_array_equal(weight_of("out.onnx"), unbroken(3))


def test_the_weights_outlive_the_outputs_folder(disturb, tmp_path, monkeypatch):
    for name in ("results", "temporary"):
        Path(name).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    disturb(2, lambda: shutil.rmtree("results"))
    assert main([*TRAIN, "-o", "results/out.onnx"]) == 1
    (rescued,) = Path("temporary").glob("*/out.step-5.onnx")
    np.testing.assert_array_equal(weight_of(rescued), unbroken(1))


@pytest.mark.parametrize("terminal", [False, True])
def test_the_command_finishes_without_a_reader(terminal):
    ours, theirs = os.openpty() if terminal else os.pipe()
    os.close(ours)
    command = [sys.executable, "-m", "syclone", *TRAIN, "--epochs", "3"]
    done = subprocess.run(command, stdout=theirs, stderr=theirs)
    os.close(theirs)
    assert done.returncode == 0
    np.testing.assert_array_equal(weight_of("out.onnx"), unbroken(3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o data.npz", "would replace the data"),
        ("-o data.npz/out.onnx", "cannot write 'data.npz/out.onnx'"),
        (f"-o {'x' * 300}", "too long"),
        ("-o .", "not a regular file"),
        ("--checkpoint out.onnx", "both the output and the checkpoint"),
        ("--checkpoint absent/state", "cannot write 'absent/state'"),
        ("--accumulate 6", "5 steps give no update"),
        ("", "a trial save of 'out.onnx' has failed: .*File too large"),
    ],
    ids=range(8),
)
def test_what_cannot_be_saved_is_found_before_training(disturb, capsys, arguments, message):
    disturb(1, lambda: pytest.fail("it trains"))
    before, limits = set(Path().iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MODEL_BYTES // 2, limits[1]))
    try:
        assert main([*TRAIN, *arguments.split()]) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.search(message, capsys.readouterr().err)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda line: ["train", "other.onnx", *line[2:]], "another model"),
        (lambda line: [*line, "--data", "other.npz"], "from other data"),
        (lambda line: [*line, "--lr", "0.5"], "with --lr 0.001, not 0.5"),
        (lambda line: [*line, "--epochs", "1"], "past epoch 1"),
    ],
)
def test_the_command_resumes_only_its_own_run(data, disturb, capsys, change, message):
    data["x"][17, 3] += 1
    np.savez("other.npz", **data)
    disturb(7, press_ctrl_c)
    assert main([*TRAIN, "--epochs", "2"]) == 130
    before = Path("out.onnx.checkpoint").read_bytes()
    assert main(change([*TRAIN, "--epochs", "2"])) == 1
    assert message in capsys.readouterr().err
    assert (Path("out.onnx").exists(), Path("out.onnx.checkpoint").read_bytes()) == (False, before)
    assert (
        main([*TRAIN, "--epochs", "3", "--lr", "0.5", "--checkpoint", "out.onnx.checkpoint"]) == 0
    )


def test_a_checkpoint_of_other_data_changes_nothing(data):
    syclone.fit(Trainer("model.onnx"), data, checkpoint="state")
    trainer = Trainer("model.onnx")
    with pytest.raises(Error, match="from other data"):
        syclone.fit(trainer, data | {"labels": data["labels"][::-1]}, checkpoint="state")
    assert trainer.steps == 0
    np.testing.assert_array_equal(trainer.weights()["w"], weight_of("model.onnx"))


def test_fingerprints_stay_as_checkpoints_hold_them():
    huge = np.broadcast_to(np.float32(0), [1 << 30, 1 << 18])
    places = fingerprints.spread_within_budget(len(huge), huge.nbytes)
    assert (len(places), places[0], places[-1]) == (256, 0, len(huge) - 1)
    array, dtype = np.arange(6).reshape(2, 3), np.dtype("f")
    expected = hashlib.sha256(b"(2, 3)" + np.float32(array.T).tobytes()).digest()
    assert fingerprints.fingerprint_array(array, 1, dtype) == expected


@pytest.mark.skipif(MPIRUN is None, reason="needs Open MPI")
def test_ranks_validate_all_samples_and_keep_their_work(data, tmp_path):
    code = """
import json, signal, numpy as np, syclone
from syclone import ops
data = dict(np.load("data.npz"))
w = syclone.Trainer("model.onnx", distributed=False).weights()["w"]
fixed = syclone.trace(lambda x: x @ ops.weight("w", w), x=("float32", [7, 64]))
scores = [syclone.validate(syclone.Trainer(fixed), {k: x[:n] for k, x in data.items()})
          for n in (1, 29, 40)]
found = [[score.loss, score.count, score.accuracy] for score in scores]

class Disturbed:
    def __init__(self, action):
        self.action, self.reads = action, 0
    def __len__(self):
        return 40
    def read(self, indices):
        self.reads += 1
        if self.reads == 3 and syclone.ranks.rank() == 1:
            self.action()
        return {"x": data["x"][indices]}, data["labels"][indices]

signal.signal(signal.SIGINT, signal.default_int_handler)
for name, action in (("a", lambda: 1 / 0), ("b", lambda: signal.raise_signal(signal.SIGINT))):
    trainer = syclone.Trainer("model.onnx")
    try:
        syclone.fit(trainer, Disturbed(action), 9, 8, checkpoint=name)
    except (syclone.Error, ZeroDivisionError, KeyboardInterrupt):
        note = json.loads(syclone.Trainer("model.onnx").load_checkpoint(name))
        assert 0 < note["batch"] == trainer.steps < 5
    else:
        raise AssertionError("it did not stop")
open(f"{syclone.ranks.rank()}.json", "w").write(json.dumps(found))
"""
    done = launch(2, ["-c", code], tmp_path)
    assert done.returncode == 0, done.stderr
    whole = Trainer("model.onnx")
    scores = [whole.evaluate({"x": data["x"][:n]}, data["labels"][:n]) for n in (1, 29, 40)]
    expected = [[score.loss, score.count, score.accuracy] for score in scores]
    for rank in (0, 1):
        np.testing.assert_allclose(json.loads(Path(f"{rank}.json").read_text()), expected, 1e-5)
