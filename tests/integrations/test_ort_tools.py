"""What ONNX Runtime's quantiser and transformer optimiser write, and what tf2onnx does."""

import logging
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.transformers import convert_to_packing_mode
from onnxruntime.transformers.onnx_model import OnnxModel
from transformers.models.t5.modeling_t5 import T5Attention

import syclone
from networks import Draw, Net, assert_close, assert_within, oracle

MS = {"domain": "com.microsoft"}


@pytest.fixture(autouse=True)
def quiet():
    logging.disable(logging.WARNING)
    yield
    logging.disable(logging.NOTSET)


def typed(net, *outputs):
    model = net.model(*outputs)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def operators_in(model):
    return {node.op_type for node in model.graph.node}


def run(model, net, device):
    return syclone.Session(model, device).run(None, net.feeds)


STATIC = {
    "QLinearSigmoid": lambda net, x, y: net.Sigmoid(x),
    "QLinearLeakyRelu": lambda net, x, y: net.LeakyRelu(x, alpha=0.2),
    "QLinearConcat": lambda net, x, y: net.Concat(x, y, x, axis=1),
    "QLinearAveragePool": lambda net, x, y: net.AveragePool(
        x, kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 1]
    ),
    "QLinearSoftmax": lambda net, x, y: net.Softmax(x, axis=1),
    "QLinearWhere": lambda net, x, y: net.Where(net.input(Draw(1).array([6, 5], "bool")), x, y),
}


@pytest.mark.parametrize("kind", [quantization.QuantType.QUInt8, quantization.QuantType.QInt8])
@pytest.mark.parametrize(
    ("name", "opset"), [*((name, 17) for name in STATIC), ("QLinearSoftmax", 12)]
)
def test_static_quantisation(name, opset, kind, device, tmp_path):
    draw, net = Draw(0), Net(opset)
    x, y = (net.Mul(net.input(draw.array([2, 4, 6, 5])), np.float32([scale])) for scale in (1, 3))
    model = typed(net, STATIC[name](net, x, y))
    reader = SimpleNamespace(get_next=iter([net.feeds, None]).__next__)
    quantization.quantize_static(
        model,
        tmp_path / "q.onnx",
        reader,
        quantization.QuantFormat.QOperator,
        activation_type=kind,
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    model = onnx.load(tmp_path / "q.onnx")
    assert name in operators_in(model)
    ((found,), (wanted,)) = run(model, net, device), oracle(model, net.feeds)
    # A value at a tie may round to the neighbouring code.
    assert_within(found, wanted, 1.01 * max(np.ptp(wanted), abs(wanted).max(), 1) / 255)
    assert np.mean(found != wanted) < 0.05


def encoder(draw, net):
    tokens, kinds = (net.input(draw.rng.integers(0, count, [2, 5], np.int32)) for count in (9, 2))
    tables = [draw.array(shape) for shape in ([9, 16], [7, 16], [2, 16], [16], [16])]
    mask = net.input(np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]))
    x, lengths = net.EmbedLayerNormalization(tokens, kinds, *tables, mask, outputs=2, **MS)
    y = net.Attention(x, draw.array([16, 48]) / 8, draw.array([48]), lengths, num_heads=2, **MS)
    return net.SkipLayerNormalization(y, x, tables[3], tables[4], **MS)


def quantized_dynamically(model, folder, **options):
    quantization.quantize_dynamic(
        model,
        folder / "q.onnx",
        reduce_range=True,
        extra_options={"DefaultTensorType": 1},
        **options,
    )
    return onnx.load(folder / "q.onnx")


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_encoder(per_channel, device, tmp_path):
    net = Net(17)
    model = quantized_dynamically(
        typed(net, encoder(Draw(0), net)), tmp_path, per_channel=per_channel
    )
    assert {"QAttention", "QEmbedLayerNormalization"} <= operators_in(model)
    assert_close(run(model, net, device)[0], oracle(model, net.feeds)[0], 1e-4)


def test_quantised_attention_with_a_cache(agree):
    draw, net = Draw(0), Net()
    x = net.input(draw.rng.integers(0, 256, [2, 3, 8], "uint8"))
    scales = np.float32(0.01), np.float32(0.02)
    operands = (
        x,
        draw.array([8, 24], "int8"),
        draw.array([24]),
        *scales,
        "",
        np.uint8(120),
        np.int8(0),
    )
    past = net.input(draw.array([2, 2, 2, 4, 4]))
    agree(net, *net.QAttention(*operands, past, num_heads=2, unidirectional=1, outputs=2, **MS))


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_lstm(per_channel, device, tmp_path):
    draw, net = Draw(0), Net(17)
    weights = [draw.array(shape) / 3 for shape in ([2, 32, 6], [2, 32, 8], [2, 64])]
    outputs = net.LSTM(
        net.input(draw.array([5, 3, 6])),
        *weights,
        hidden_size=8,
        direction="bidirectional",
        outputs=3,
    )
    model = quantized_dynamically(typed(net, *outputs), tmp_path, per_channel=per_channel)
    assert "DynamicQuantizeLSTM" in operators_in(model)
    for found, wanted in zip(run(model, net, device), oracle(model, net.feeds), strict=True):
        assert_within(found, wanted, 0.02)  # ONNX Runtime rounds the activations to 8 bits too.


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
@pytest.mark.parametrize("shape", [(64, 48), (37, 5)])
def test_bitsandbytes(kind, shape, device):
    draw, net = Draw(0), Net()
    quantizer = MatMulBnb4Quantizer(
        typed(net, net.MatMul(net.input(draw.array([2, 3, shape[0]])), draw.array(shape))), kind, 32
    )
    quantizer.process()
    model = quantizer.model.model
    assert "MatMulBnb4" in operators_in(model)
    assert_close(run(model, net, device)[0], oracle(model, net.feeds)[0])


def test_the_packing_mode(device):
    net = Net(17)
    model = typed(net, encoder(Draw(0), net))
    (wanted,) = oracle(model, net.feeds)
    wanted[0, 3:] = 0
    for number, node in enumerate(model.graph.node):
        node.name = str(number)
    convert_to_packing_mode.PackingMode(packed := OnnxModel(model)).convert(
        use_symbolic_shape_infer=False
    )
    assert {"RemovePadding", "PackedAttention", "RestorePadding"} <= operators_in(packed.model)
    assert_close(run(packed.model, net, device)[0], wanted, 1e-5)


def test_packed_multi_head_attention(check):
    draw, net, plain = Draw(0), Net(), Net()
    lengths, parts, bias = np.int32([2, 4, 1]), draw.array([3, 3, 4, 8]), draw.array([24])
    y = plain.MultiHeadAttention(*parts, bias, plain.input(lengths), num_heads=2, **MS)
    is_token = np.arange(4) < lengths[:, None]
    wanted = oracle(plain.model(y), plain.feeds)[0][is_token]
    _, offsets, totals, longest = net.RemovePadding(parts[0], net.input(lengths), outputs=4, **MS)
    y = net.PackedMultiHeadAttention(
        *(net.input(x[is_token]) for x in parts), bias, offsets, totals, num_heads=2, **MS
    )
    places = np.int32([[0, 1, 4, 5], [6, 7, 8, 2], [3, 9, 10, 11]])
    check(
        net,
        y,
        offsets,
        totals,
        longest,
        expected=[wanted, places, np.int32([0, 2, 6, 7]), np.int32([4])],
        tolerance=1e-5,
    )


def test_the_fusions_for_diffusion_models(check):
    """ONNX Runtime has them only on GPUs, so PyTorch is the oracle."""
    draw, net, functional = Draw(0), Net(), torch.nn.functional
    arrays = [
        draw.array(shape) for shape in ([2, 5, 4, 8], [2, 8], [8], [8], [8], [6, 3, 3, 8], [8, 6])
    ]
    x, skip, scale, shift, bias, kernel, matrix = map(torch.tensor, arrays)
    image = net.input(arrays[0])
    total, halves = x + skip[:, None, None] + bias, (x + bias).chunk(2, -1)

    def normalise(y):
        return functional.group_norm(y.movedim(-1, 1), 4, scale, shift).movedim(1, -1)

    pairs = [
        (
            net.GroupNorm(image, *arrays[2:4], groups=4, activation=1, **MS),
            functional.silu(normalise(x)),
        ),
        *zip(
            net.SkipGroupNorm(
                image, *arrays[2:4], arrays[1], arrays[4], groups=4, activation=0, outputs=2, **MS
            ),
            (normalise(total), total),
            strict=True,
        ),
        (net.BiasSplitGelu(image, arrays[4], **MS), halves[0] * functional.gelu(halves[1])),
        (net.BiasAdd(image, arrays[4], image, **MS), 2 * x + bias),
        (
            net.BiasSoftmax(image, arrays[4], axis=2, is_inner_broadcast=0, **MS),
            (x + bias).flatten(2).softmax(2).view_as(x),
        ),
        (
            net.GemmFastGelu(image, arrays[6], arrays[4][:6], **MS),
            functional.gelu(x @ matrix + bias[:6], approximate="tanh"),
        ),
        (
            net.NhwcConv(
                image, arrays[5], pads=[1, 1, 1, 1], strides=[2, 1], kernel_shape=[3, 3], **MS
            ),
            functional.conv2d(x.movedim(-1, 1), kernel.movedim(-1, 1), None, (2, 1), 1).movedim(
                1, -1
            ),
        ),
    ]
    check(net, *(name for name, _ in pairs), expected=[y.numpy() for _, y in pairs], tolerance=1e-5)


@pytest.mark.parametrize("is_bidirectional", [False, True])
def test_relative_position_bias(check, is_bidirectional):
    net, table, positions = Net(), Draw(0).array([32, 3]), torch.arange(150)
    buckets = T5Attention._relative_position_bucket(
        positions - positions[:, None], is_bidirectional
    )
    length = net.input(np.int64(150))
    y = net.RelativePositionBias(
        table.T.reshape(32, 3),
        length,
        length,
        max_distance=128,
        is_bidirectional=int(is_bidirectional),
        **MS,
    )
    check(net, y, expected=[table[buckets].transpose(2, 0, 1)[None]])


def test_ordered_int8_operators(device):
    """Each is compared with the QDQ nodes that the optimiser has fused into it."""
    draw, net, plain = Draw(0), Net(), Net()
    codes, mask = (
        draw.rng.integers(-127, 128, [2, 6, 8], "int8"),
        np.int32([[1] * 6, [1] * 4 + [0] * 2]),
    )
    weights, biases = draw.rng.integers(-127, 128, [3, 8, 8], "int8"), draw.array([3, 8])
    step, fine, columns = np.float32(1 / 40), np.float32(1 / 127), draw.rng.random(8, "f") / 200
    by_columns = [weight.T.reshape(8, 8) for weight in weights]
    x, real = net.input(codes), plain.DequantizeLinear(plain.input(codes), step)
    rows = {"order_X": 1, "order_Y": 1, **MS}
    fused = [
        net.QOrderedMatMul(
            x,
            step,
            by_columns[0],
            columns,
            step,
            biases[0],
            x,
            step,
            order_A=1,
            order_B=0,
            order_Y=1,
            **MS,
        ),
        net.QOrderedGelu(x, step, step, **rows),
        net.QOrderedLayerNormalization(x, step, biases[0], biases[1], step, **rows),
        net.QOrderedAttention(
            x,
            *[step] * 4,
            *by_columns,
            *[columns] * 3,
            *biases,
            4 * step,
            fine,
            step,
            mask,
            num_heads=2,
            order_input=1,
            order_weight=0,
            order_output=1,
            qkv_hidden_sizes=[8] * 3,
            **MS,
        ),
    ]

    def rounded(y, scale):
        return plain.DequantizeLinear(plain.QuantizeLinear(y, scale, np.int8(0)), scale)

    projected = [
        plain.Add(plain.MatMul(real, np.float32(w) * columns), b)
        for w, b in zip(weights, biases, strict=True)
    ]
    q, k, v = (
        plain.Transpose(plain.Reshape(rounded(y, step), [2, 6, 2, 4]), perm=order)
        for y, order in zip(projected, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scores = plain.Add(
        plain.Div(rounded(plain.MatMul(q, k), 4 * step), np.float32(2)),
        np.float32(mask - 1)[:, None, None] * 1e4,
    )
    mixed = plain.Transpose(
        plain.MatMul(rounded(plain.Softmax(scores), fine), v), perm=[0, 2, 1, 3]
    )
    results = [
        plain.Add(projected[0], real),
        plain.Gelu(real),
        plain.LayerNormalization(real, biases[0], biases[1]),
        plain.Reshape(mixed, [2, 6, 8]),
    ]
    wanted = oracle(
        plain.model(*(plain.QuantizeLinear(y, step, np.int8(0)) for y in results)), plain.feeds
    )
    for found, right in zip(run(net.model(*fused), net, device), wanted, strict=True):
        assert found.dtype == right.dtype
        assert_within(found, right, 1)  # A value at a tie may round to the neighbouring code.


def test_quantised_images_with_their_channels_last(check):
    draw, net = Draw(0), Net()
    x = net.input(draw.rng.integers(0, 256, [2, 6, 5, 4], "uint8"))
    codes = np.float32(0.5), np.uint8(128)
    check(
        net,
        net.NhwcMaxPool(x, kernel_shape=[2, 2], strides=[2, 1], **MS),
        net.QLinearAveragePool(x, *codes, *codes, kernel_shape=[3, 3], channels_last=1, **MS),
        net.QLinearConv(
            x,
            *codes,
            draw.array([3, 4, 2, 2], "int8"),
            np.float32(1 / 61),
            np.int8(0),
            *codes,
            channels_last=1,
            **MS,
        ),
    )


def test_what_converters_write(check):
    draw, net = Draw(0), Net()
    image, matrices = (
        net.input(draw.array([2, 3, 7, 6])),
        net.input(draw.array([2, 5, 5]) + 4 * np.eye(5, dtype="f")[::-1]),
    )
    boxes = np.float32([[0, 0, 1, 1], [0.1, 0.3, 0.8, 0.6], [0.9, -0.3, 0.2, 1.4]])
    crops = [
        net.CropAndResize(
            image,
            boxes,
            np.int32([1, 0, 1]),
            np.int32(size),
            mode=mode,
            extrapolation_value=9.0,
            **MS,
        )
        for mode in ("bilinear", "nearest")
        for size in ([4, 5], [1, 3])
    ]
    check(
        net,
        *crops,
        net.ConvTransposeWithDynamicPads(
            image,
            draw.array([3, 2, 3, 3]),
            net.input([1, 0, 2, 1]),
            draw.array([2]),
            strides=[2, 2],
            **MS,
        ),
        net.Inverse(matrices, **MS),
        net.Trilu(matrices, np.int64(1), upper=0, **MS),
        net.GridSample(image, draw.array([2, 3, 3, 2]), **MS),
        net.Range(np.int64(2), np.int64(7), **MS),
        net.CDist(net.Flatten(matrices, axis=2), draw.array([4, 5]), **MS),
        tolerance=1e-5,
    )


def test_solve_and_its_gradient():
    draw, net = Draw(0), Net()
    a, b = draw.array([4, 4], "float64"), draw.array([4, 2], "float64")
    y = net.Solve(net.input(a), b, transposed=1, **MS)
    found, slope = syclone.Session(syclone.grad(net.model(y), y, "x0"), "cpu").run(
        None, net.feeds | {f"{y}_grad": b}
    )
    wanted = torch.linalg.solve((matrix := torch.tensor(a, requires_grad=True)).T, torch.tensor(b))
    wanted.backward(torch.tensor(b))
    assert_close(found, wanted.detach().numpy(), 1e-12)
    assert_close(slope, matrix.grad.numpy(), 1e-12)
