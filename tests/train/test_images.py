"""Folders of images of every depth and format, and validation on them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import syclone
from syclone import SGD, Error, ImageFolder, TensorInfo, Trainer, ops
from syclone.cli import main

RAMP = np.arange(256).reshape(16, 16)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def folder(root, channels=1, dtype="float32", **options):
    return ImageFolder(root, TensorInfo("x", dtype, ["n", 16, 16, channels]), **options)


def pixels(images):
    return images.read(np.arange(len(images)))[0]["x"].squeeze()


@pytest.mark.parametrize(
    ("name", "values", "black", "white"),
    [
        ("a.png", np.uint8(RAMP), 0, 255),
        ("a.png", np.uint16(RAMP * 4), 0, 1023),
        ("a.png", np.uint16(RAMP * 16), 0, 4095),
        ("a.png", np.uint16(RAMP * 257), 0, 65535),
        ("a.pgm", np.uint16(RAMP * 257), 0, 65535),
        ("a.tif", (RAMP * 16).astype(">u2"), 0, 4095),
        ("a.tif", np.int32(RAMP), 0, 255),
        ("a.tif", np.int32(RAMP << 20), 0, 255 << 20),
        ("a.tif", np.int32(RAMP * 8 - 1000), -1000, 1040),
        ("a.tif", np.float32(RAMP / 300), 0, 1),
        ("a.tif", np.float32(RAMP * 0.9), 0, 255),
        ("a.tif", np.float32(RAMP / 100), 0, 2.55),
        ("a.tif", np.float32(RAMP * 1e-9), 0, 255e-9),
        ("a.tif", np.float32(RAMP / 127.5 - 1), -1, 1),
    ],
    ids=range(14),
)
def test_a_data_set_has_one_scale(tmp_path, name, values, black, white):
    dim = np.minimum(values, values[2, 0]).astype(values.dtype)
    save(tmp_path / "bright" / name, values)
    save(tmp_path / "dim" / name, dim)
    expected = (np.float64([values, dim]) - black) / (white - black)
    np.testing.assert_allclose(pixels(folder(tmp_path)), expected, atol=1e-6)
    np.testing.assert_allclose(
        pixels(folder(tmp_path, 3, "uint8"))[..., 1], 255 * expected, atol=0.501
    )


def write_tiff(path, values):
    """Pillow cannot write these types."""
    channels, data = np.atleast_3d(values).shape[2], values.tobytes()
    tags = {256: 16, 257: 16, 258: 8 * values.itemsize, 262: 1 + (channels > 1), 273: 8}
    tags |= {277: channels, 279: len(data), 339: 1 + (values.dtype.kind == "i")}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, x, 0) for tag, x in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory)


def write_png(path, values):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", 16, 16, 16, {3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


COLOURS = np.dstack([RAMP, RAMP.T, 255 - RAMP])


@pytest.mark.parametrize(
    ("write", "values", "expected"),
    [
        (write_tiff, np.int8(RAMP - 128), RAMP / 255),
        (write_tiff, np.int16(RAMP * 200 - 30000), RAMP / 255),
        (write_tiff, np.uint32(RAMP << 24), RAMP / 255),
        (write_tiff, np.uint16(COLOURS * 16), COLOURS * 16 / 4095),
        (write_png, np.uint16(COLOURS * 16), COLOURS * 16 / 4095),
        (write_png, np.dstack([COLOURS * 16, RAMP * 0 + 13107]), 0.8 + COLOURS * 3.2 / 4095),
    ],
    ids=range(6),
)
def test_types_that_pillow_would_wrap_or_cut(tmp_path, write, values, expected):
    (tmp_path / "a").mkdir()
    write(tmp_path / "a" / "image", values)
    found = pixels(folder(tmp_path, np.atleast_3d(expected).shape[2]))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((f"a.{suffix}", "RGB") for suffix in "jfif jpe TGA pcx jp2 ico qoi".split()),
        *(("a.tif", mode) for mode in "CMYK LAB P PA LA RGBA".split()),
        ("a.jpg", "CMYK"),
    ],
)
def test_modes_and_formats(tmp_path, name, mode):
    colour = [140, 140, 140] if mode == "LA" else [204, 102, 51]
    image = Image.new("RGB", (16, 16), tuple(colour))
    save(tmp_path / "a" / name, (image.convert("P") if mode == "PA" else image).convert(mode))
    # Lossy formats and colour spaces round a few times.
    np.testing.assert_allclose(pixels(folder(tmp_path, 3, "uint8"))[5, 5], colour, atol=3)
    grey = np.dot(colour, [0.299, 0.587, 0.114])
    np.testing.assert_allclose(pixels(folder(tmp_path, 1, "uint8")), grey, atol=3)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -3.4e38])
def test_pixels_without_data(tmp_path, odd):
    save(tmp_path / "a/hole.tif", np.float32(np.where(RAMP, RAMP, odd)))
    with pytest.raises(Error, match=r"hole\.tif.*leave its scale open"):
        pixels(folder(tmp_path))
    if np.isnan(odd):
        with pytest.raises(Error, match=r"hole\.tif.*NaN"):
            pixels(folder(tmp_path, pixel_range=(0, 100)))
    else:
        expected = np.where(RAMP, RAMP, odd).clip(0, 100) / 100
        np.testing.assert_allclose(pixels(folder(tmp_path, pixel_range=(0, 100))), expected, 1e-6)


def test_no_file_is_skipped_in_silence(tmp_path):
    root = tmp_path / "images"
    for path in ("images/a/no suffix", "images/a/odd.dat", "outside/b.png", "images/stray.png"):
        save(tmp_path / path, np.uint8(RAMP), format="PNG")
    (root / "a/linked").symlink_to(tmp_path / "outside")
    (root / "a/circle").symlink_to(root / "a")
    (root / "a/notes.txt").write_text("a note")
    with pytest.warns(UserWarning, match=r"2 file.*notes\.txt.*stray\.png"):
        assert len(folder(root)) == 3
    (root / "a/photo.heic").write_text("junk")
    with pytest.raises(Error, match=r"photo\.heic"):
        folder(root)
    (root / "a/moved.png").symlink_to("absent")
    with pytest.raises(Error, match=r"moved\.png.*broken link"):
        folder(root)


@pytest.fixture
def colours(tmp_path, monkeypatch):
    """A model that tells the strongest channel, and images whose class is that channel."""
    monkeypatch.chdir(tmp_path)
    for root, names in (("full", "abc"), ("part", "bc"), ("more", "bd")):
        for name in names:
            colour = tuple(100 + 20 * (name == channel) for channel in "abc")
            save(tmp_path / root / name / "0.png", Image.new("RGB", (3, 3), colour))
    graph = syclone.trace(
        lambda x: ops.sum(x, (2, 3)) @ ops.weight("w", np.eye(3, dtype="f")),
        x=("float32", ["n", 3, "h", "w"]),
    )
    graph.save("model.onnx")
    return Trainer(graph, optimizer=SGD(0), device="cpu")


#: Of four pixels that lead by 20 levels, over a deviation of 0.5.
LOSS = np.log(1 + 2 * np.exp(-4 * 20 / 255 / 0.5))


def test_validation_reads_images_as_training_did(colours):
    info, expected = colours.get_inputs()[0], syclone.Score(pytest.approx(LOSS, 1e-5), 2, 1)
    with pytest.raises(Error, match="2 classes and the model 3"):
        syclone.validate(colours, "part")
    images = ImageFolder("full", info, size=2, mean=[0.4], std=[0.5])
    for part in ("part", ImageFolder("part", info)):
        assert syclone.fit(colours, images, validation=part)[0].validation == expected
        assert syclone.validate(colours, part) == expected
    assert syclone.fit(colours, "part")[0].loss == expected.loss
    with pytest.raises(Error, match=r"\['d'\], which are not among"):
        syclone.validate(colours, "more")


def test_the_command_validates_as_it_trains(colours, capsys):
    line = "train model.onnx --data full --validation part -o out.onnx --lr 0 --image-size 2"
    assert main([*line.split(), "--image-std", "0.5"]) == 0
    assert f"validation loss {LOSS:.4g}, accuracy 100.00%" in capsys.readouterr().out


def test_validation_keeps_the_training_images_scale(tmp_path):
    save(tmp_path / "train/a/0.png", np.uint16(RAMP * 16))
    save(tmp_path / "test/a/0.png", np.uint16(RAMP))
    dim = folder(tmp_path / "test").like(folder(tmp_path / "train"))
    np.testing.assert_allclose(pixels(dim), RAMP / 4095, 1e-6)
    assert dim.ranges == {"integer": (0, 4095)}


def test_a_checkpoint_knows_its_images(colours, tmp_path):
    syclone.fit(colours, ImageFolder("full", colours.get_inputs()[0], size=2), checkpoint="state")
    (tmp_path / "full").rename("moved")
    assert len(syclone.fit(colours, "moved", 2, checkpoint="state")) == 2
    with pytest.raises(Error, match="other data"):
        syclone.fit(
            colours, ImageFolder("moved", colours.get_inputs()[0], std=[2]), checkpoint="state"
        )
    (tmp_path / "moved/a/0.png").write_bytes((tmp_path / "moved/b/0.png").read_bytes())
    with pytest.raises(Error, match="other data"):
        syclone.fit(colours, "moved", checkpoint="state")
