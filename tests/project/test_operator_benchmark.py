"""The benchmark of all operators."""

from dataclasses import replace

import pytest

import syclone
from bench.operators import __main__ as benchmark
from bench.operators import sides

QUICK = ["--rounds", "1", "--seconds", "0"]


def test_every_operator_has_a_row():
    covered = set().union(*(row.operators for row in benchmark.ROWS))
    assert set(syclone.supported_operators()) - covered == set()
    assert len({row.name for row in benchmark.ROWS}) == len(benchmark.ROWS)


@pytest.mark.models
@pytest.mark.parametrize("row", benchmark.ROWS, ids=lambda row: row.name)
def test_each_row_agrees_with_its_peers(row):
    built = row.build(1)
    ours = sides.run_syclone(syclone.Session(built.model, "cpu", 3), built)
    peers = [
        sides.run_scipy(row, built, 1) or sides.run_onnxruntime(built, 1),
        sides.run_pytorch(row, built, "cpu"),
    ]
    assert {sides.find_fault(row, ours, peer) for peer in peers if peer} == {None}


def test_it_times_only_what_is_right(monkeypatch, capsys):
    assert benchmark.main(["^Neg$", *QUICK]) == 0
    assert "ONNX Runtime, 1 rows: geometric mean" in capsys.readouterr().out
    spoiled = [replace(row, pytorch=abs) for row in benchmark.ROWS if row.name == "Neg"]
    monkeypatch.setattr(benchmark, "ROWS", spoiled)
    assert benchmark.main(["--pytorch", *QUICK]) == 1
    assert "WRONG" in capsys.readouterr().out
