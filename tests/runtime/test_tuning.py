"""The tuner, its cache, and profiles."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import syclone
from networks import Draw, Net, empty_tuning_cache

#: What a cache in format 1 holds after its two lines of header.
FORMAT_1 = "64x16x16 floats, window 3 of 8 by 3 of 8\tWinograd 6\n"


def make_net(channels=16):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([1, channels, 8, 8]))
    y = net.Conv(x, draw.array([channels, channels, 3, 3]), pads=[1] * 4, name="conv")
    return net.model(y), net.feeds


def method_in_use(threads=1, **options):
    model, feeds = make_net()
    kernels = syclone.Session(model, "cpu", threads, **options).profile(feeds, 1).kernels
    return next(kernel.method for kernel in kernels if kernel.problem)


def store_nothing():
    return empty_tuning_cache("cpu", 1)


@pytest.fixture
def cache():
    file = store_nothing()
    file.write_text(file.read_text() + FORMAT_1)
    return file


def test_later_sessions_use_what_was_found(tmp_path):
    steps = []
    tuning = syclone.tune(
        *make_net(), "cpu", 1, tuning_cache=tmp_path, progress=lambda *step: steps.append(step)
    )
    (found,) = tuning.problems
    assert tuning.file.parent == tmp_path
    assert f"{found.problem}\t{found.method}\n" in tuning.file.read_text()
    assert method_in_use(tuning_cache=tmp_path) == found.method
    assert method_in_use() == found.default_method
    assert 0 < found.seconds <= found.default_seconds
    assert steps == [(done, len(steps) - 1) for done in range(len(steps))]


def test_format_1_is_read_and_kept(cache):
    assert cache.read_text().startswith("syclone-tuning 1\ncpu, ")
    assert method_in_use() == "Winograd 6" != method_in_use(threads=2)
    store_nothing()
    assert cache.read_text().endswith(FORMAT_1)


def test_a_cache_as_an_editor_on_windows_saves_it(cache):
    cache.write_text(cache.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert method_in_use() == "Winograd 6"


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda text: text[:-1],
        lambda text: text[:25],
        lambda text: text.replace(b"Winograd 6", b"Winograd 99"),
        lambda text: text.replace(b"\t", b"\0"),
        lambda text: Draw(0).rng.bytes(len(text)),
        lambda text: text + b"\n" * (17 << 20),
    ],
)
def test_a_damaged_cache_gives_defaults_and_is_mended(cache, damage, tmp_path):
    header = cache.read_text().removesuffix(FORMAT_1)
    cache.write_bytes(damage(cache.read_bytes()))
    assert method_in_use() == method_in_use(tuning_cache=tmp_path / "none") != "Winograd 6"
    assert store_nothing().read_text().startswith(header)


def test_a_pipe_in_the_place_of_the_cache_is_not_waited_for(cache):
    cache.unlink()
    os.mkfifo(cache)
    assert method_in_use() != "Winograd 6"


def test_a_cache_from_a_later_release_is_left_alone(cache):
    text = cache.read_text().replace("tuning 1", "tuning 2")
    cache.write_text(text)
    assert method_in_use() != "Winograd 6"
    with pytest.raises(syclone.Error, match="it is from a later release, in format 2"):
        store_nothing()
    assert cache.read_text() == text


def test_writers_at_once_lose_nothing(cache):
    def tune(rows):
        net = Net()
        y = net.MatMul(net.input(Draw(0).array([1, rows])), Draw(1).array([rows, 4]))
        return syclone.tune(net.model(y), net.feeds, "cpu", 1).problems[0].problem

    with ThreadPoolExecutor(8) as pool:
        problems = list(pool.map(tune, range(2, 10)))
    stored = [line.split("\t")[0] for line in cache.read_text().splitlines()[2:]]
    assert sorted(stored) == sorted([*problems, FORMAT_1.split("\t")[0]])


def test_a_folder_that_cannot_be_written_fails_first(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(syclone.Error, match="cannot write the tuning cache"):
        syclone.tune(*make_net(), "cpu", tuning_cache=tmp_path / "file", progress=pytest.fail)


def test_what_progress_raises_ends_the_tuning(cache):
    before = cache.read_text()
    with pytest.raises(ZeroDivisionError):
        syclone.tune(*make_net(17), "cpu", 1, progress=lambda *_: 1 / 0)
    assert cache.read_text() == before


def test_a_profile_counts_the_work(device):
    draw, net = Draw(0), Net()
    y = net.MatMul(net.input(draw.array([64, 32])), draw.array([32, 128]), name="product")
    session = syclone.Session(net.model(net.Exp(y)), device)
    product, power = session.profile(net.feeds, runs=3).kernels
    assert [product.name, power.name] == session.prepare().kernels
    assert product.origin == "node 'product' (MatMul)"
    assert (product.operations, power.operations) == (2 * 64 * 32 * 128, 0)
    assert (product.bytes, power.bytes) == (4 * (64 * 32 + 32 * 128 + 64 * 128), 8 * 64 * 128)
    assert min(product.seconds, power.seconds) > 0
    with pytest.raises(syclone.Error, match="runs is 0"):
        session.profile(net.feeds, runs=0)
