"""Reductions and normalisations."""

import numpy as np
import pytest

from networks import Draw, Net


@pytest.mark.parametrize("seed", range(24))
def test_reduce(check, seed):
    draw, net = Draw(seed), Net()
    shape = draw.shape(1)
    dtype = draw.choice("float32", "float32", "float64", "int32", "int64")
    x = net.input(np.abs(draw.array(shape, dtype)))
    axes = (
        draw.rng.permutation(len(shape))[: draw.integer(0, len(shape))] - len(shape) * draw.flag()
    )
    keep = int(draw.flag())
    operators = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceSumSquare")
    check(
        net,
        *(getattr(net, name)(x, *[axes] * bool(len(axes)), keepdims=keep) for name in operators),
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_stay_accurate(check, axis):
    net = Net()
    x = np.moveaxis(Draw(0).array([1_000_000, 2]) + 100, 0, axis)
    expected = x.sum(axis, dtype="d").astype("f")
    check(net, net.ReduceSum(net.input(x), [axis], keepdims=0), expected=[expected])


@pytest.mark.parametrize("seed", range(16))
def test_softmax(check, seed):
    draw = Draw(seed)
    net = Net(opset=draw.choice(11, 20))
    shape = draw.shape(1) if seed else [3, 5000]
    x = net.input(draw.array(shape) * 5 + draw.choice(0, 500))
    axis = draw.integer(-len(shape), len(shape) - 1) if seed else 1
    check(net, net.Softmax(x, axis=axis), net.LogSoftmax(x, axis=axis))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_mask_of_the_lowest_float_holds_in_every_precision(check, precision):
    draw, net = Draw(0), Net()
    mask = np.where(np.arange(16) < np.array([[[16]], [[5]], [[0]]]), 0, np.finfo("f").min).astype(
        "f"
    )
    scores = net.MatMul(
        net.input(draw.eighths([3, 4, 8]) / 4), net.input(draw.eighths([3, 8, 16]) / 4)
    )
    check(net, net.Softmax(net.Add(scores, net.input(mask))), precision=precision, tolerance=1e-2)


@pytest.mark.parametrize("seed", range(16))
def test_layer_norm(check, seed):
    draw, net = Draw(seed), Net()
    shape = [*draw.shape(0, 2), draw.choice(7, 64, 770, 2500)]
    axis = draw.integer(0, len(shape) - 1)
    affine = [draw.array(shape[axis:]) for _ in range(draw.integer(1, 2))]
    outputs = net.LayerNormalization(
        net.input(draw.array(shape) + 1), *affine, axis=axis, outputs=3
    )
    check(net, *outputs[: draw.choice(1, 3)], tolerance=2e-5)


@pytest.mark.parametrize("seed", range(6))
def test_image_statistics(check, seed):
    draw, net = Draw(seed), Net()
    channels = draw.choice(1, 6, 32)
    x = net.input(draw.array([2, channels, *draw.integers(3, 7, draw.integer(1, 3))]) + 1)
    scale, shift, mean = (draw.array([channels]) for _ in range(3))
    check(
        net,
        net.BatchNormalization(x, scale, shift, mean, mean**2 + 0.1),
        net.InstanceNormalization(x, scale, shift),
        net.GlobalAveragePool(x),
        net.GlobalMaxPool(x),
    )
