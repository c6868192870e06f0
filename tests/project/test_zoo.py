"""The benchmark of whole models checks what it times."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch

from bench import measure, models, sides
from bench.models import compare, summary


@pytest.fixture
def case(tmp_path):
    torch.manual_seed(0)
    module, feeds = torch.nn.Linear(8, 8).eval(), {"x": torch.randn(2, 8)}
    path = models.export(module, feeds, tmp_path / "model.onnx", dynamic=False)
    return sides.Case(module, path, feeds, "cpu", 1, "fp32")


def test_a_wrong_side_is_marked(case, monkeypatch):
    monkeypatch.setitem(sides.CPU_PEERS, "broken", lambda _: lambda: np.full((2, 8), np.nan, "f"))
    method = compare.Method(["onnxruntime", "broken"], rounds=1, seconds=0)
    rows = list(compare.compare("resnet50", 1, case, method))
    written = [json.loads(json.dumps(asdict(row))) for row in rows]
    assert {row["side"]: row["right"] for row in written} == {
        "syclone": True,
        "onnxruntime": True,
        "broken": False,
    }


def test_the_summary_takes_each_fastest_peer_and_keeps_the_parts_apart():
    def row(model, side, speed):
        return compare.Row(model, 1, side, 1, measure.Spread.of([speed]), 0, right=True)

    rows = [row("bert", "a", 4), row("bert", "b", 2), row("vit", "a", 8), row("vae", "a", 0.5)]
    assert list(summary.describe([*rows, row("vit", "syclone", 1)])) == [
        "studied, batch 1: 4.00x over 2 models, lowest 2.00x (bert)",
        "held out, batch 1: 0.50x over 1 models, lowest 0.50x (vae)",
        "all, batch 1: 2.00x over 3 models, lowest 0.50x (vae)",
    ]
