"""The validation split, early stopping, the best epoch and the page, also across checkpoints."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import syclone
from language import reviews, save_encoder, save_reviews
from networks import Draw
from processes import MPIRUN, launch
from syclone import SGD, Error, Trainer, ops
from syclone.cli import main
from syclone.data import sampling
from syclone.training import curve
from syclone.training.best import Selection

#: Each epoch takes the weight a fifth of the way to 1. It is nearest to 0.5 after the third.
ONES = np.ones(4, "f")
TRAIN, TEST = {"x": ONES, "labels": ONES}, {"x": ONES, "labels": ONES / 2}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = syclone.trace(lambda x: x * ops.weight("w", np.zeros(1, "f")), x=("float32", ["n"]))
    graph.save("line.onnx")


def fitted(epochs, validation=TEST, **options):
    trainer = Trainer("line.onnx", "mse", SGD(0.1), "cpu")
    results = syclone.fit(trainer, TRAIN, epochs, validation=validation, **options)
    return results, trainer.weights()["w"].item()


def after(epochs):
    return pytest.approx(1 - 0.8**epochs)


@pytest.mark.parametrize(
    ("options", "count", "kept"),
    [({}, 9, 9), ({"keep_best": True}, 9, 3), ({"patience": 2}, 5, 3), ({"patience": 7}, 9, 3)],
)
def test_a_run_stops_and_keeps_its_best_epoch(options, count, kept):
    epochs, weight = fitted(9, **options)
    assert (len(epochs), weight) == (count, after(kept))
    assert [n for n, x in enumerate(epochs, 1) if x.is_best] == ([kept] if options else [])


def test_what_makes_an_epoch_the_best():
    def wins(measure, *scores):
        epochs = [{"validation": {"loss": x, "accuracy": y}} for x, y in scores]
        return Selection(measure, None).is_better(epochs, 1)

    assert wins("accuracy", (1, 0.5), (2, 0.6))
    assert wins("accuracy", (2, 0.5), (1, 0.5))
    assert wins("loss", (np.nan, 0), (9, 0))
    assert not wins("loss", (1, 0.5), (2, 0.6))
    assert not wins("loss", (1, 0), (1, 0))
    assert not wins("loss", (1, 0), (np.nan, 0))


def test_the_best_epoch_survives_a_resume_and_the_run_goes_on_from_the_last():
    for epochs in 2, 4, 6:
        assert fitted(epochs, keep_best=True, checkpoint="state") == fitted(epochs, keep_best=True)
    assert sorted(map(str, Path().glob("state*"))) == ["state", "state.epoch-3.npz"]
    epochs, weight = fitted(9, patience=2, checkpoint="state")
    assert (len(epochs), weight) == (6, after(3))
    with pytest.raises(Error, match="with other validation data"):
        fitted(9, TRAIN, keep_best=True, checkpoint="state")
    Path("state.epoch-3.npz").unlink()
    with pytest.raises(Error, match=r"best epoch's weights: .*state\.epoch-3\.npz"):
        fitted(9, keep_best=True, checkpoint="state")
    assert fitted(7, checkpoint="state")[1] == after(7)


def test_the_command_saves_the_best_epoch_and_a_checkpoint_of_the_last(capsys):
    np.savez("train.npz", **TRAIN)
    np.savez("test.npz", **TEST)
    line = "train line.onnx --data train.npz --validation test.npz -o out.onnx --loss mse "
    line += "--optimizer sgd --lr 0.1 --momentum 0 --epochs 9 --patience 2 --checkpoint state"
    assert main(line.split()) == 0
    assert "stopped after epoch 5, and kept the weights of epoch 3" in capsys.readouterr().out
    assert Trainer("out.onnx", "mse").weights()["w"].item() == after(3)
    trainer = Trainer("line.onnx", "mse", SGD(0.1))
    trainer.load_checkpoint("state")
    assert trainer.weights()["w"].item() == after(5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": 1}, "between 0 and 1"),
        ({"validation": float("nan")}, "between 0 and 1"),
        ({"validation": None, "keep_best": True}, "need validation data"),
        ({"patience": 0}, "patience is 0"),
        ({"best_by": "luck"}, "best_by is 'luck'"),
        ({"html": "absent/a.html"}, "cannot write"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Error, match=message):
        fitted(1, **options)


def test_a_split_is_never_trained_on():
    class Recording:
        def __len__(self):
            return 50

        def read(self, indices):
            reads.append(sorted(indices))
            return {"x": ONES[indices % 4]}, ONES[indices % 4]

    reads = []
    epochs = syclone.fit(Trainer("line.onnx", "mse"), Recording(), 2, 64, validation=0.2)
    assert reads[:2] == reads[2:]
    assert sorted(reads[0] + reads[1]) == list(range(50))
    assert epochs[0].validation.count == len(reads[1]) == 10


def save_photos(counts):
    rng = np.random.default_rng(0)
    for name, count in counts.items():
        Path("photos", name).mkdir(parents=True)
        for number in range(count):
            image = Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8))
            image.save(f"photos/{name}/{number}.png")


def test_a_split_takes_its_share_of_each_class_and_leaves_each_a_sample():
    save_photos({"a": 40, "b": 1, "c": 8, "d": 20})
    images = syclone.ImageFolder("photos", syclone.TensorInfo("x", "float32", ["n", 3, 2, 2]))
    for share, expected in (0.25, [10, 0, 2, 5]), (0.99, [39, 0, 7, 19]):
        _, held = sampling.split(images, share)
        assert np.bincount(held.read(np.arange(len(held)))[1]).tolist() == expected


@pytest.fixture(params=["texts", "images"])
def command(request):
    flags = "--validation-split 0.2 --keep-best --epochs 4 --batch-size 7 --device cpu --lr 0.1"
    if request.param == "texts":
        save_encoder(Path("encoder"))
        save_reviews(Path("a.csv"), reviews(45))
        return f"train encoder --data a.csv {flags}".split()
    save_photos({"a": 22, "b": 23})
    syclone.trace(
        lambda x: ops.reshape(x, [-1, 48]) @ ops.weight("w", Draw(0).array([48, 2]) / 9),
        x=("float32", ["n", 3, 4, 4]),
    ).save("pixels.onnx")
    return f"train pixels.onnx --data photos --random-crop --random-flip {flags}".split()


def test_a_broken_run_gives_the_same_bits(command, monkeypatch, capsys):
    def failing(self, *batch, step=Trainer.step, **options):
        if self.steps == 20:
            raise Error("no luck")
        return step(self, *batch, **options)

    for name in "whole", "broken":
        Path(name).mkdir()
    broken, whole = (
        [*command, "-o", f"{x}/a.onnx", "--html", f"{x}/a.html"] for x in ("broken", "whole")
    )
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", failing)
        assert main(broken) == 1
    Path("broken/a.step-20.onnx").unlink()
    assert main(broken) == main(whole) == 0
    assert "resuming" in capsys.readouterr().err
    files = [{x.name: x.read_bytes() for x in Path(name).iterdir()} for name in ("broken", "whole")]
    assert files[0] == files[1]


@pytest.mark.parametrize("command", ["images"], indirect=True)
@pytest.mark.parametrize("flag", ["--random-crop", "--random-flip"])
def test_training_sees_the_random_changes_and_validation_does_not(command, capsys, flag):
    runs = []
    for line in command, [word for word in command if word != flag]:
        assert main([*line, "--lr", "0", "--json", "-o", "a.onnx"]) == 0
        runs += json.loads(capsys.readouterr().out)["epochs"]
    assert len({round(epoch["loss"], 6) for epoch in runs}) == 8
    assert len({epoch["validation"]["loss"] for epoch in runs}) == 1


@pytest.mark.skipif(MPIRUN is None, reason="needs Open MPI")
def test_ranks_give_the_run_of_one(command, tmp_path):
    """The last batch has one sample, so that a rank's share is empty."""
    reports = []
    for ranks in 1, 2:
        arguments = [*command, "--optimizer", "sgd", "--json", "-o", f"{ranks}.onnx"]
        done = launch(ranks, ["-m", "syclone", *arguments, "--checkpoint", f"{ranks}"], tmp_path)
        assert done.returncode == 0, done.stderr
        reports.append(json.loads(done.stdout))
    losses = [[(x["loss"], x["validation"]["loss"]) for x in run["epochs"]] for run in reports]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert reports[0]["best_epoch"] == reports[1]["best_epoch"]
    one, two = (Trainer(f"{ranks}.onnx").weights() for ranks in (1, 2))
    for name, weight in one.items():
        np.testing.assert_allclose(two[name], weight, atol=1e-5)


def test_the_page_draws_the_losses_on_its_axes():
    epochs, _ = fitted(6, keep_best=True, html="loss.html")
    page = Path("loss.html").read_text()
    ticks = np.float64(re.findall(r'y="([\d.]+)" dy="4" text-anchor="end">([\d.]+)<', page))
    losses = {"training": 0.64 ** np.arange(6), "validation": [x.validation.loss for x in epochs]}
    for kind, expected in losses.items():
        points = re.search(f'polyline class="{kind}" points="(.*?)"', page)[1]
        x, y = np.float64([point.split(",") for point in points.split()]).T
        assert (np.diff(x) > 0).all()
        np.testing.assert_allclose(np.interp(y, *ticks[::-1].T), expected, atol=1e-3)
    assert "best: 3<" in page


def test_a_name_on_the_page_stays_text():
    np.savez("train.npz", **TRAIN)
    line = "train line.onnx --data train.npz --loss mse --html a.html -o <script>.onnx"
    assert main(line.split()) == 0
    page = Path("a.html").read_text()
    assert ("<script>" in page, "&lt;script&gt;" in page) == (False, True)


def test_a_long_run_keeps_a_short_curve_of_means():
    points, losses = [], Draw(0).array([5003]).astype(float)
    for step, loss in enumerate(losses, 1):
        curve.record(points, step, loss)
    expected = [
        [min(n + 16, 5003), len(x := losses[n : n + 16]), x.mean()] for n in range(0, 5003, 16)
    ]
    np.testing.assert_allclose(points, expected, atol=1e-12)


def test_the_progress_bar_counts_epochs_and_steps(capsys):
    fitted(2, progress=True)
    assert re.search(r"epoch 2/2: 100%[^\r]* 2/2 [^\r]*loss 0.64", capsys.readouterr().err)
