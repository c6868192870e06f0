"""Runs on a CUDA stream: they return at once, and an error stays with the run that caused it."""

import numpy as np
import pytest
import torch

import syclone
from syclone import ops

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

TABLE = np.arange(40, dtype="float32").reshape(10, 4)
OUT_OF_RANGE = "an index is out of range"


def ids(*values):
    return torch.tensor(values, device="cuda")


def look_up(ids):
    return ops.Gather(TABLE, ids)


@pytest.fixture
def session():
    graph = syclone.trace(lambda ids: (look_up(ids), ids + 1), ids=("int64", ["n"]))
    return syclone.Session(graph, "cuda")


@pytest.fixture
def stream():
    return torch.cuda.Stream()


def hold_up(stream):
    """Keeps the stream busy for about half a second."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1_000_000_000)


@pytest.mark.parametrize("read", [syclone.Tensor.wait, syclone.Tensor.numpy, np.asarray])
def test_only_the_failed_runs_results_raise(session, stream, read):
    feeds = [{"ids": ids(1, 2)}, {"ids": ids(1, 10)}, {"ids": ids(3, 4)}, {"ids": ids(5)}]
    hold_up(stream)
    results = [session.run(None, each, stream=stream) for each in feeds]
    assert (np.asarray(session.run(None, feeds[0])[0]) == TABLE[[1, 2]]).all()
    for result in results.pop(1):
        with pytest.raises(syclone.Error, match=OUT_OF_RANGE):
            read(result)
        with pytest.raises(syclone.Error, match=OUT_OF_RANGE):
            torch.from_dlpack(result)
    for (rows, _), wanted in zip(results, ([1, 2], [3, 4], [5]), strict=True):
        assert (rows.numpy() == TABLE[wanted]).all()


def test_what_a_failed_run_wrote_is_poisoned(stream):
    """There are more outputs than one launch can overwrite."""
    graph = syclone.trace(
        lambda ids: (ids + 1, *(look_up(ids) + step for step in range(40))), ids=("int64", [2])
    )
    session = syclone.Session(graph, "cuda")
    out = {f"y{index}": torch.zeros(2, 4, device="cuda") for index in range(1, 41)}
    out["y0"] = ids(0, 0)
    for last, is_sound in ((9, True), (10, False), (9, True)):
        given = ids(0, last)
        torch.cuda.synchronize()
        session.run(None, {"ids": given}, out=out, stream=stream)
        stream.synchronize()
        assert out["y0"].tolist() == ([1, 10] if is_sound else [-(2**63)] * 2)
        assert all((out[f"y{index}"].isnan() != is_sound).all() for index in range(1, 41))


def test_a_run_that_reads_a_failed_one_fails(session, stream):
    signs = syclone.Session(syclone.trace(lambda x: x > 0, x=("float32", ["n", 4])), "cuda")
    bad = ids(11)
    hold_up(stream)
    rows, _ = session.run(None, {"ids": bad}, stream=stream)
    (queued,) = signs.run(None, {"x": rows}, stream=torch.cuda.Stream())
    with pytest.raises(syclone.Error, match=f"results of a run that failed.*{OUT_OF_RANGE}"):
        queued.numpy()
    with pytest.raises(syclone.Error, match=OUT_OF_RANGE):
        signs.run(None, {"x": rows})


def test_a_tensor_of_ours_in_out_gets_the_latest_runs_fate(session, stream):
    rows = syclone.to_device(np.zeros([1, 4], "f"), "cuda")
    bad, good = ids(10), ids(2)
    torch.cuda.synchronize()
    session.run(["y0"], {"ids": bad}, out={"y0": rows}, stream=stream)
    with pytest.raises(syclone.Error, match=OUT_OF_RANGE):
        rows.wait()
    session.run(["y0"], {"ids": good}, out={"y0": rows})
    assert (rows.numpy() == TABLE[[2]]).all()


def test_many_runs_keep_their_own_verdicts(session, stream):
    feeds = [{"ids": ids(3)}, {"ids": ids(-11)}]
    torch.cuda.synchronize()
    kept = {}
    for step in range(5000):
        rows, _ = session.run(None, feeds[step % 7 == 0], stream=stream)
        if step % 1500 < 8:
            kept[step] = rows
    for step, rows in kept.items():
        if step % 7 == 0:
            with pytest.raises(syclone.Error, match=OUT_OF_RANGE):
                rows.wait()
        else:
            assert (rows.numpy() == TABLE[[3]]).all()


@pytest.fixture
def decoder():
    def step(ids, past):
        present = ops.Concat(past, look_up(ids), axis=0)
        return {"total": ops.sum(present, 0), "present": present}

    graph = syclone.trace(step, ids=("int64", [1]), past=("float32", ["length", 4]))
    session = syclone.Session(graph, "cuda")
    state = session.state({"present": "past"})
    tokens = [ids(token) for token in range(11)]

    def run(token, stream=None, **feeds):
        feeds["ids"] = tokens[token]
        return session.run(["total"], feeds, state=state, stream=stream)[0]

    run(0, past=TABLE[:0])
    for _ in range(3):
        run(0)
    return run, state


def test_a_run_with_a_state_does_not_wait(decoder, stream):
    run, state = decoder
    hold_up(stream)
    totals = [run(1, stream), run(2, torch.cuda.Stream()), run(3, stream)]
    assert not stream.query()
    assert (totals[-1].numpy() == TABLE[[0, 0, 0, 0, 1, 2, 3]].sum(0)).all()
    assert (state.values()["past"].numpy() == TABLE[[0, 0, 0, 0, 1, 2, 3]]).all()


@pytest.mark.parametrize("notice", ["its result", "a later result", "the values", "a plain run"])
def test_a_state_goes_back_to_before_a_failed_run(decoder, stream, notice):
    run, state = decoder
    hold_up(stream)
    sound, failed, later = run(1, stream), run(10, stream), run(2, stream)
    stream.synchronize()
    actions = {
        "its result": failed.wait,
        "a later result": lambda: run(3, stream).wait(),
        "the values": state.values,
        "a plain run": lambda: run(3),
    }
    with pytest.raises(syclone.Error, match=OUT_OF_RANGE):
        actions[notice]()
    assert (run(4, stream).numpy() == TABLE[[0, 0, 0, 0, 1, 4]].sum(0)).all()
    assert (sound.numpy() == TABLE[[0, 0, 0, 0, 1]].sum(0)).all()
    with pytest.raises(syclone.Error, match=OUT_OF_RANGE):
        later.wait()
