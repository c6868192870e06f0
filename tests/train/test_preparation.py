"""Images as a model's files ask for them, against transformers and timm, and random crops."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm.data
import transformers
from PIL import Image

import syclone
from syclone import ImageFolder, TensorInfo, Trainer, heads, ops
from syclone.cli import main

OPEN = TensorInfo("x", "float32", ["batch_size", "num_channels", "height", "width"])
NORMAL = {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.22, 0.25, 0.3]}
TIMM = {"input_size": [3, 32, 32], "interpolation": "bicubic", "crop_pct": 0.8}
TIMM |= {"mean": NORMAL["image_mean"], "std": NORMAL["image_std"]}

#: Resizing only the part that the crop keeps can round each of Pillow's two passes the other way.
LEVELS = 2.01


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    rng, images = np.random.default_rng(0), []
    for name, shape in ("a", (50, 75)), ("b", (90, 60)), ("c", (20, 20)):
        Path("photos", name).mkdir(parents=True)
        images.append(Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)))
        images[-1].save(f"photos/{name}/0.png")
    return images


def pixels(images):
    return images.read(np.arange(len(images)))[0]["x"]


def by_transformers(folder, photos):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor(photos, return_tensors="pt")["pixel_values"].numpy()


def state(kind, **config):
    config["image_processor_type"] = f"{kind}ImageProcessor"
    Path("model/preprocessor_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("ViT", {"size": 32, **NORMAL}),
        ("ViT", {"size": {"height": 24, "width": 40}, "do_normalize": False, "resample": 3}),
        ("ViT", {"size": 32, "do_rescale": False, "image_mean": 120, "image_std": 60}),
        ("ConvNext", {"size": 32, "crop_pct": 0.875, "resample": 3, **NORMAL}),
        ("ConvNext", {"size": {"shortest_edge": 384}, "crop_pct": 0.875, "resample": 3, **NORMAL}),
        ("CLIP", {"size": 36, "crop_size": 31, "do_center_crop": True, "resample": 3, **NORMAL}),
        ("DeiT", {"size": 40, "crop_size": 32, "do_center_crop": True, "resample": 3, **NORMAL}),
        ("MobileViT", {"size": 36, "crop_size": 32, "do_flip_channel_order": True, "resample": 2}),
    ],
    ids=range(8),
)
def test_images_are_prepared_as_by_transformers(photos, kind, config):
    state(kind, **config)
    images = ImageFolder("photos", OPEN, preprocessor="model")
    level = 1 / 255 / min(images.preparation.std)
    np.testing.assert_allclose(
        pixels(images), by_transformers("model", photos), atol=LEVELS * level
    )


@pytest.mark.parametrize("mode", ["center", "squash"])
def test_images_are_prepared_as_by_timm(photos, mode):
    config = TIMM | {"crop_mode": mode}
    Path("model/config.json").write_text(json.dumps({"pretrained_cfg": config}))
    transform = timm.data.create_transform(**config | {"input_size": (3, 32, 32)})
    found = pixels(ImageFolder("photos", OPEN, preprocessor="model"))
    np.testing.assert_allclose(found, [transform(x) for x in photos], atol=LEVELS / 255 / 0.22)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"size": {"shortest_edge": 800, "longest_edge": 1333}}, "longest_edge.* is no size"),
        ({"size": 32, "do_pad": True}, "do_pad is not supported"),
        ({"size": 32, "do_normalize": True}, "it lacks 'image_mean'"),
        ({"size": 32, "crop_size": 64}, "the crop is larger"),
        ({"size": 10**9}, "is no size"),
        ({"size": 32, "resample": 9}, "9 is no filter"),
    ],
)
def test_a_preparation_that_cannot_be_followed_is_refused(config, message):
    state("ViT", **config)
    with pytest.raises(syclone.ModelError, match=f"preprocessor_config.json of 'model'.*{message}"):
        ImageFolder("photos", OPEN, preprocessor="model")


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        (OPEN.shape, {}, (3, 3, 5, 5)),
        (OPEN.shape, {"channels": 1}, (3, 1, 5, 5)),
        (["n", "height", "width", "channels"], {}, (3, 5, 5, 3)),
        (["n", 8, 6, None], {}, (3, 8, 6, 3)),
        ([None] * 4, {}, (3, 3, 5, 5)),
    ],
)
def test_channels_that_are_left_open(shape, options, expected):
    images = ImageFolder("photos", TensorInfo("x", "float32", shape), size=5, **options)
    assert pixels(images).shape == expected


def test_crops_and_flips_follow_from_the_epoch_and_the_sample():
    """Red and green are a pixel's column and row, so that a crop shows where it was taken."""
    across, down = np.meshgrid(np.arange(250), np.arange(200))
    for name in "abc":
        Image.fromarray(np.uint8(np.dstack([across, down, down]))).save(f"photos/{name}/0.png")
    images = ImageFolder("photos", OPEN, size=50, random_crop=True, random_flip=True)
    np.testing.assert_equal(pixels(images), pixels(ImageFolder("photos", OPEN, size=50)))
    crops = 255 * np.concatenate([pixels(images.for_epoch([0, epoch])) for epoch in range(40)])
    assert len({crop.tobytes() for crop in crops}) == 120
    np.testing.assert_equal(255 * images.for_epoch([0, 7]).read([2])[0]["x"], crops[23:24])
    widths = (crops[:, 0, 0, -1] - crops[:, 0, 0, 0]) * 50 / 49
    heights = (crops[:, 1, -1, 0] - crops[:, 1, 0, 0]) * 50 / 49
    assert 40 < np.sum(widths < 0) < 80
    areas, ratios = abs(widths) * heights / 200**2, abs(widths) / heights
    assert 0.49 < areas.min() < 0.55 < 0.9 < areas.max() < 1.02
    assert 0.74 < ratios.min() < 0.8 < 1.25 < ratios.max() < 1.35
    assert crops[:, 0].min() < 5 < 244 < crops[:, 0].max()


def save_classifier(classes):
    def model(x):
        return ops.mean(x, (2, 3)) @ ops.weight("w", np.eye(3, classes, dtype="f"))

    syclone.trace(model, x=("float32", ["n", 3, "h", "w"])).save("model/model.onnx")


@pytest.mark.parametrize(
    ("had", "head", "has", "names", "is_new"),
    [
        (9, "auto", 3, ["a", "b", "c"], True),
        (3, "auto", 3, ["a", "b", "c"], False),
        (3, "new", 3, ["a", "b", "c"], True),
        (9, "keep", 9, None, False),
    ],
)
def test_the_command_fits_the_last_layer_to_the_classes(capsys, had, head, has, names, is_new):
    save_classifier(had)
    assert main(f"train model --data photos -o out.onnx --image-size 4 --head {head}".split()) == 0
    assert syclone.Graph("out.onnx").outputs[0].shape[1] == has
    assert heads.class_names("out.onnx") == names
    assert ("w" not in Trainer("out.onnx").parameters) == is_new
    assert f"learning rate is {3e-5 if is_new else 1e-3:g}\n" in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["", "--image-size 16 --image-mean 0.1"])
@pytest.mark.parametrize("source", ["transformers", "timm"])
def test_transformers_prepares_images_for_the_saved_model_as_training_did(
    photos, capsys, source, flags
):
    save_classifier(9)
    if source == "timm":
        config = {"architecture": "resnet18", "num_classes": 9, "pretrained_cfg": TIMM}
        Path("model/config.json").write_text(json.dumps(config))
    else:
        state("ConvNext", size=32, crop_pct=0.875, resample=3, **NORMAL)
        Path("model/config.json").write_text('{"model_type": "resnet", "id2label": {"0": "tench"}}')
    Path("out").mkdir()
    line = f"train model --data photos --validation photos -o out/model.onnx --json {flags}"
    assert main([*line.split(), "--random-crop"]) == 0
    loss = json.loads(capsys.readouterr().out)["epochs"][0]["validation"]["loss"]
    x = by_transformers("out", photos)
    assert x.shape[2] == (16 if flags else 32)
    # Pixels that round the other way are few, and the model takes the mean of all.
    assert Trainer("out/model.onnx").evaluate({"x": x}, [0, 1, 2]).loss == pytest.approx(loss, 1e-4)
    assert json.loads(Path("out/config.json").read_text())["id2label"] == dict(
        zip("012", "abc", strict=True)
    )
