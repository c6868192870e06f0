"""Epochs, data files, checkpoints and `syclone train`."""

import json
import resource
import signal
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import syclone
from networks import Draw, oracle
from syclone import SGD, AdamW, Error, Trainer, ops
from syclone.cli import main


def classifier(x):
    draw = Draw(0)
    hidden = ops.dropout(ops.relu(x @ ops.weight("w1", draw.array([4, 16]))), 0.1, True)
    return hidden @ ops.weight("w2", draw.array([16, 3]) / 4)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Makes the folder the current one, with a model and its data."""
    monkeypatch.chdir(tmp_path)
    syclone.trace(classifier, x=("float32", ["n", 4])).save("model.onnx")
    x = Draw(1).array([203, 4])
    data = {"x": x, "labels": x[:, :3].argmax(1)}
    np.savez("data.npz", **data)
    return data


def fitted(data, *arguments, device="cpu", **options):
    trainer = Trainer("model.onnx", optimizer=AdamW(0.02), device=device)
    return syclone.fit(trainer, data, *arguments, **options), trainer


def test_fit_learns_and_validates(files, device):
    epochs, trainer = fitted(files, 8, 32, validation=files, device=device)
    assert (len(epochs), trainer.steps) == (8, 8 * 7)
    assert epochs[-1].loss < epochs[0].loss / 2
    assert epochs[-1].validation.accuracy > 0.9
    whole = trainer.evaluate({"x": files["x"]}, files["labels"])
    assert epochs[-1].validation == syclone.Score(
        pytest.approx(whole.loss), 203, pytest.approx(whole.accuracy)
    )
    assert trainer.times.compute > 0 == trainer.times.communication < trainer.times.io


def test_every_form_of_data_gives_the_same_run(files, tmp_path):
    (tmp_path / "arrays").mkdir()
    np.save("arrays/x.npy", np.asfortranarray(files["x"], ">f8"))
    np.save("arrays/labels.npy", np.uint8(files["labels"]))
    np.savez_compressed("renamed.npz", images=files["x"], y=files["labels"])
    expected = fitted(files, 2)[0]
    for data in ("data.npz", tmp_path / "arrays", "renamed.npz"):
        assert fitted(data, 2)[0] == expected
    assert fitted(files, 2, shuffle=False)[0] != expected


def test_samples_lie_along_the_axis_named_batch():
    def model(x):
        return x * ops.weight("w", np.zeros(1, "f"))

    trainer = Trainer(syclone.trace(model, x=("float32", ["time", "batch", 1])), "mse", SGD(0.2))
    x = Draw(0).array([3, 40, 1])
    syclone.fit(trainer, {"x": x, "labels": 2 * x}, 5, 8)
    assert (trainer.steps, trainer.weights()["w"][0]) == (25, pytest.approx(2, abs=1e-3))


def test_a_fixed_batch_size_is_taken_from_the_model(files):
    trainer = Trainer(syclone.trace(classifier, x=("float32", [50, 4])))
    syclone.fit(trainer, files)
    assert trainer.steps == 4
    with pytest.raises(Error, match="fixes the batch size at 50"):
        syclone.fit(trainer, files, batch_size=8)


@pytest.mark.parametrize("samples", [1, 8, 15, 21])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_a_fixed_batch_size_validates_every_sample(samples, loss):
    x, w = Draw(0).array([samples, 4]), Draw(1).array([4, 3])
    logits, labels = np.float64(x) @ w, np.arange(samples) % 3
    labels[8::4] = -100
    kept = labels >= 0
    terms = np.log(np.exp(logits).sum(1))[kept] - logits[kept, labels[kept]]
    accuracy = np.mean(logits.argmax(1)[kept] == labels[kept])
    if loss == "mse":
        labels, terms, accuracy = np.ones([samples, 3], "f"), (logits - 1) ** 2, None
    graph = syclone.trace(lambda x: x @ ops.weight("w", w), x=("float32", [8, 4]))
    found = syclone.validate(Trainer(graph, loss), {"x": x, "labels": labels})
    assert found == syclone.Score(pytest.approx(terms.mean(), 1e-5), terms.size, accuracy)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: {"x": d["x"]}, r"lacks \['labels'\]"),
        (lambda d: d | {"labels": d["labels"][1:]}, "one number of samples"),
        (lambda d: d | {"x": d["x"][:, 0]}, "the data for input 'x'"),
        (lambda d: d | {"labels": d["labels"].astype(str)}, "the labels are <U"),
        (lambda d: {name: array[:0] for name, array in d.items()}, "0 samples"),
        (lambda d: "model.onnx", "not a whole .npz file"),
        (lambda d: "absent.npz", "no such file"),
        (lambda d: ".", "expected images"),
        (lambda d: 3, "of type int"),
    ],
)
def test_bad_data(files, spoil, message):
    with pytest.raises(Error, match=message):
        fitted(spoil(files))


def test_images_as_people_save_them(tmp_path):
    for name in ("b cats", "a dogs/more", ".thumbnails"):
        (tmp_path / name).mkdir(parents=True)
    half = np.zeros([16, 16, 3], np.uint8)
    half[:8] = 255
    upright = Image.Exif()
    upright[0x0112] = 3  # Shown upside down.
    Image.fromarray(half).save(tmp_path / "a dogs/more/turned.JPG", exif=upright, quality=100)
    Image.fromarray(np.full([5, 9], 0x8000, np.uint16)).save(tmp_path / "b cats/deep.png")
    Image.new("RGBA", (3, 3)).save(tmp_path / "b cats/empty.png")
    Image.new("RGB", (20, 8), "red").convert("P").save(tmp_path / "b cats/palette.gif")
    for junk in ("b cats/._deep.png", "b cats/Thumbs.db", ".thumbnails/a.png", "README"):
        (tmp_path / junk).write_text("junk")

    folder = syclone.ImageFolder(
        tmp_path, syclone.TensorInfo("x", "float32", ["n", 3, 4, 4]), mean=[0.5], std=[0.5]
    )
    feeds, labels = folder.read(np.arange(len(folder)))
    assert (folder.classes, labels.tolist()) == (["a dogs", "b cats"], [0, 1, 1, 1])
    corners = [[[-1] * 3, [1] * 3], [[0] * 3] * 2, [[1] * 3] * 2, [[1, -1, -1]] * 2]
    np.testing.assert_allclose(feeds["x"][:, :, ::3, 0].transpose(0, 2, 1), corners, atol=0.03)

    (tmp_path / "b cats/broken.jpg").write_text("junk")
    folder = syclone.ImageFolder(
        tmp_path, syclone.TensorInfo("x", "uint8", ["n", "h", "w", 1]), size=2
    )
    assert folder.read([2])[0]["x"].tolist() == [[[[128]] * 2] * 2]
    with pytest.raises(Error, match=r"broken\.jpg"):
        folder.read([1])


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_checkpoint_resumes_with_the_same_bits(files, device, accumulate):
    def start(seed):
        schedule = syclone.CosineSchedule(9)
        return Trainer(
            "model.onnx", device=device, accumulate=accumulate, schedule=schedule, seed=seed
        )

    def losses(trainer):
        return [trainer.step({"x": files["x"]}, files["labels"]) for _ in range(4)]

    unbroken, resumed = start(5), start(6)
    losses(unbroken)
    unbroken.save_checkpoint("state", "a nöte")
    assert resumed.load_checkpoint("state") == "a nöte"
    assert losses(resumed) == losses(unbroken)
    np.testing.assert_equal(resumed.weights(), unbroken.weights())


def test_a_checkpoint_that_does_not_fit_changes_nothing(files, tmp_path):
    fitted(files, checkpoint="state")
    whole, trainer = (tmp_path / "state").read_bytes(), Trainer("model.onnx")
    before = trainer.weights()
    rng = np.random.default_rng(0)
    for place in (*range(0, 200, 3), *rng.integers(len(whole), size=50), len(whole) - 1):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 0x40]) + whole[place + 1 :],
        ):
            (tmp_path / "damaged").write_bytes(damaged)
            with pytest.raises(
                Error, match=r"checkpoint 'damaged': it is (damaged|not a|in format)"
            ):
                trainer.load_checkpoint("damaged")
    np.testing.assert_equal(trainer.weights(), before)
    with pytest.raises(Error, match="trained with AdamW"):
        Trainer("model.onnx", optimizer=SGD()).load_checkpoint("state")
    with pytest.raises(Error, match="frozen or not in this model"):
        Trainer("model.onnx", frozen="w1").load_checkpoint("state")
    with pytest.raises(Error, match="made with batch_size 32, not 8"):
        fitted(files, 2, 8, checkpoint="state")


def test_a_checkpoint_of_format_1_opens(tmp_path):
    """Writes the format as the manual gives it."""
    note = {"samples": 4, "batch_size": 2, "seed": 0, "batch": 1, "loss_sum": 2.0, "epochs": []}
    entries = {
        "counters": (7, np.int64([0, 5, 5, 0])),
        "note": (2, np.frombuffer(json.dumps(note).encode(), np.uint8)),
        "optimizer": (2, np.frombuffer(b"SGD with momentum", np.uint8)),
        "pending count": (11, np.float64([0])),
        "state 0/w": (1, np.float32([4])),
        "weight/w": (1, np.float32([3])),
    }
    fields = [b"syclone-training", 1, len(entries)]
    for name, (code, array) in entries.items():
        fields += [len(name), name.encode(), code, array.ndim, *array.shape, array.tobytes()]
    fields = [struct.pack("<Q", field) if isinstance(field, int) else field for field in fields]
    checksum = 1
    for field in fields:
        for word in (
            len(field),
            *(int.from_bytes(field[at : at + 8], "little") for at in range(0, len(field), 8)),
        ):
            checksum = (checksum ^ word) * 0x9E3779B97F4A7C15 % 2**64
            checksum = (checksum << 29 | checksum >> 35) % 2**64
    (tmp_path / "state").write_bytes(b"".join(fields) + struct.pack("<Q", checksum))

    graph = syclone.trace(lambda x: x * ops.weight("w", np.zeros(1, "f")), x=("float32", ["n"]))
    trainer, ones = Trainer(graph, "mse", SGD(0.25, 0.5)), np.ones(4, "f")
    assert syclone.fit(
        trainer, {"x": ones, "labels": ones}, 1, 2, checkpoint=tmp_path / "state"
    ) == [syclone.Epoch(2.5)]
    assert (trainer.steps, trainer.weights()["w"].tolist()) == (6, [1.5])


def test_a_full_disk_leaves_the_last_checkpoint(files, tmp_path):
    _, trainer = fitted(files, checkpoint="state")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        for write, path in (trainer.save_checkpoint, "state"), (trainer.save, "model.onnx"):
            with pytest.raises(Error, match=f"cannot write.*'{path}': File too large"):
                write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


TRAIN = "train model.onnx --data data.npz --device cpu --batch-size 8 --lr 0.01".split()


@pytest.mark.parametrize(
    ("how", "seconds"), [(signal.SIGKILL, "0"), (signal.SIGTERM, "600"), (signal.SIGHUP, "600")]
)
def test_a_killed_command_resumes_with_the_same_bits(files, tmp_path, capsys, how, seconds):
    arguments = [
        *TRAIN,
        "--epochs",
        "200",
        "--schedule",
        "cosine",
        "--warmup",
        "9",
        "--accumulate",
        "3",
    ]
    command = [
        sys.executable,
        "-m",
        "syclone",
        *arguments,
        "-o",
        "broken.onnx",
        "--checkpoint-seconds",
        seconds,
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        time.sleep(0.01)
        process.send_signal(how)
        assert process.wait() == -how
    assert not (tmp_path / "broken.onnx").exists()
    assert main([*arguments, "-o", "broken.onnx"]) == main([*arguments, "-o", "whole.onnx"]) == 0
    assert "resuming from broken.onnx.checkpoint" in capsys.readouterr().err
    assert (tmp_path / "broken.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_the_command_reports_and_its_model_runs_elsewhere(files, capsys):
    assert (
        main([*TRAIN, "-o", "out.onnx", "--epochs", "4", "--validation", "data.npz", "--json"]) == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert set(report["seconds"]) == {"compute", "communication", "io"}
    assert report["epochs"][-1]["validation"]["accuracy"] > 0.9
    assert np.mean(oracle("out.onnx", {"x": files["x"]})[0].argmax(1) == files["labels"]) > 0.8


def test_the_command_says_what_it_trains(files, capsys):
    assert main([*TRAIN, "-o", "out.onnx", "--trainable", "*2"]) == 0
    assert "training 48 parameters in 1 tensor(s): w2" in capsys.readouterr().err
    before, after = (Trainer(name).weights() for name in ("model.onnx", "out.onnx"))
    assert [name for name in before if (before[name] != after[name]).any()] == ["w2"]


def test_the_command_trains_on_a_folder_of_images(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for colour in ("red", "blue"):
        (tmp_path / "images" / colour).mkdir(parents=True)
        Image.new("RGB", (9, 7), colour).save(f"images/{colour}/1.png")

    def model(x):
        return ops.mean(x, (2, 3)) @ ops.weight("w", np.zeros([3, 2], "f"))

    syclone.trace(model, x=("float32", ["n", 3, "h", "w"])).save("model.onnx")
    assert (
        main(
            "train model.onnx --data images --validation images -o out.onnx --image-size 4".split()
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert "accuracy 100.00%" in printed
    assert "classes: blue, red" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out.onnx --optimizer sgd --lr 1e30", "the loss is"),
        ("-o absent/out.onnx", "cannot write 'absent/out.onnx'"),
        ("-o out.onnx --checkpoint data.npz", "not a Syclone checkpoint"),
    ],
)
def test_the_command_stops_with_a_reason(files, tmp_path, capsys, arguments, message):
    assert main([*TRAIN, *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.onnx").exists()
