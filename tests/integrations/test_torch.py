"""Converted modules among the rest of PyTorch: state, optimizers, aliasing and fallbacks."""

import copy
import pickle
import warnings

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn
from torch.utils.checkpoint import checkpoint

import syclone
from bench.train.task import Task
from modules import PLACES, Function, assert_same, compare
from syclone.torch import FallbackWarning, convert


@pytest.fixture(params=PLACES)
def place(request):
    torch.manual_seed(0)
    return request.param


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(32, 5)
    )


def fallbacks_of(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [str(each.message) for each in caught if each.category is FallbackWarning]


@pytest.mark.models
@pytest.mark.parametrize("name", ["alexnet", "googlenet", "resnet18", "minilm"])
def test_networks(name, place):
    task = Task.of(name, 2)
    module = task.module.to(place)
    inputs = [
        (x[..., :96, :96] if x.ndim == 4 else x[:, :40]).to(place) for x in task.feeds.values()
    ]
    # A ReLU at the edge of zero changes a whole path of the gradient.
    compare(module, convert(module, strict=True), inputs, 3e-4, 3e-4 if name == "minilm" else 3e-2)


def test_it_is_the_same_module():
    module = small_network()
    converted, x = convert(module, strict=True), torch.randn(2, 3, 4, 4)
    assert isinstance(converted, nn.Sequential)
    assert list(map(id, converted.parameters())) == list(map(id, module.parameters()))
    assert list(converted.state_dict()) == list(module.state_dict())
    assert not converted.eval()[1].training
    assert not module.training
    for twin in (copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        assert twin[0].weight is not module[0].weight
        assert type(twin(x).grad_fn) is type(converted(x).grad_fn) is not type(module(x).grad_fn)
        assert_same(twin(x), module(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.SGD(p, 0.05, 0.9),
        lambda p: torch.optim.AdamW(p, 0.01, eps=1e-3, fused=True),
    ],
)
def test_training_follows_eager_through_modes_and_batch_sizes(make, place):
    module = small_network().to(place)
    module[4].bias.requires_grad = False
    sides = [convert(copy.deepcopy(module), strict=True), module]
    optimizers = [make(side.parameters()) for side in sides]
    for batch in (4, 4, 3, 1, 7):
        x, labels = (
            torch.randn(batch, 3, 4, 4, device=place),
            torch.randint(5, [batch], device=place),
        )
        for side, optimizer in zip(sides, optimizers, strict=True):
            optimizer.zero_grad()
            F.cross_entropy(side.train()(x), labels).backward()
            optimizer.step()
        with torch.no_grad():
            assert_same(*(side.eval()(x) for side in sides), 2e-4)
    assert_same(*(dict(side.state_dict()) for side in sides), 2e-4)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("size", [1, 7, 20])
@torch.no_grad()
def test_batch_norms_fold_into_filters_that_are_read_where_they_lie(layout, precision, size):
    """The sizes choose among the methods, and the channels end inside a vector."""
    torch.manual_seed(0)
    shapes = [(3, 21, 5, 1), (21, 67, 3, 1), (67, 67, 3, 67), (67, 530, 1, 1), (530, 70, 3, 2)]
    shapes += [(70, 150, 3, 1), (150, 1100, 1, 1), (1100, 37, 1, 1)]
    module = nn.Sequential()
    for index, (inputs, outputs, kernel, groups) in enumerate(shapes):
        norm = nn.BatchNorm2d(outputs)
        for x in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            x.uniform_(0.5, 1.5)
        conv = nn.Conv2d(inputs, outputs, kernel, 1, kernel // 2, 1, groups, index % 2 == 0)
        module.extend([conv, norm, nn.ReLU()])
    module.eval().to(memory_format=layout)
    x = torch.randn(1, 3, size, size)
    found = convert(module, strict=True, precision=precision)(x)
    wanted = copy.deepcopy(module).double()(x.double()).float()
    torch.testing.assert_close(found, wanted, rtol=0, atol=5e-5 if precision == "fp32" else 5e-2)


def test_two_graphs_can_wait_for_their_backward_passes(place):
    module = small_network().to(place)
    inputs = torch.randn(4, 2, 3, 4, 4, device=place)

    def gradients(side):
        side(inputs[0]).sum().backward()
        side.zero_grad()
        first, second = (side(x).square().sum() for x in inputs[1:3])
        first.backward(retain_graph=True)
        side(inputs[3])
        (first + second).backward()
        with pytest.raises(RuntimeError, match="a second time"):
            second.backward()
        return torch.cat([x.grad.flatten() for x in side.parameters()])

    assert_same(gradients(convert(copy.deepcopy(module), strict=True)), gradients(module), 1e-4)


def test_dropout_follows_pytorchs_generator(place):
    converted = convert(nn.Sequential(nn.Dropout(0.25), nn.Dropout(0.2)), strict=True)
    x = torch.ones(20000, device=place, requires_grad=True)
    torch.manual_seed(3)
    y, later = converted(x), converted(x)
    assert abs((y != 0).float().mean() - 0.6) < 0.02
    assert y.max().item() == pytest.approx(1 / 0.6)
    assert not torch.equal(y, later)
    assert_same(torch.autograd.grad(y.sum(), x), [y])
    torch.manual_seed(3)
    assert torch.equal(converted(x), y)
    assert torch.equal(converted.eval()(x), x)


def writes_through_views(a):
    b = a * 2
    row, flat = b[0], b.view(-1)
    b += 1
    before = row + 0
    flat[1:3] = 5
    b[:, 1].mul_(3)
    return before, row.sin(), b


def has_regions_without_gradients(a):
    b = a.exp()
    with torch.no_grad():
        c, view = b * 2, b.t()
    return b * c + a.detach().sin() + a.data, view * a.t()


def writes_after_a_fallback(a):
    b = torch.lgamma(a.exp()) + 0
    c = torch.digamma(b + 3)
    c += b
    return c.relu_()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x * 1

    @staticmethod
    def backward(_, seed):
        return -seed


@pytest.mark.filterwarnings("ignore::syclone.torch.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        writes_through_views,
        has_regions_without_gradients,
        writes_after_a_fallback,
        lambda a: Reversed.apply(a.sin()) + a,
        lambda a: checkpoint(torch.tanh, a * 2, use_reentrant=False).exp(),
        lambda a: (a + 1).unsqueeze_(0).sum(1),
        lambda a: a[a > 0].exp().sum() * a,
        lambda a: (a.t() * 2).t().view(-1) + torch.tensor(2.0),
        lambda a: (a.t().exp().as_strided([4], [1]), a.cpu() * 2),
        lambda a: a.sin() if a.sum() > 0 else a.cos() * a.max().item(),
    ],
)
def test_pytorchs_semantics_hold(function, place):
    module = Function(function)
    converted = convert(module)
    for rows in (3, 4):
        compare(module, converted, [torch.randn(rows, 5, device=place)])


def test_writes_to_inputs_and_returned_views_reach_the_caller(place):
    x = torch.ones(2, 3, device=place)
    view, y = convert(Function(lambda a: (a.mul_(2)[1], a + 1)), strict=True)(x)
    view += 5
    assert x.tolist() == [[2] * 3, [7] * 3]
    assert y.tolist() == [[3] * 3] * 2


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda a: torch.lgamma(torch.lgamma(a * a) + 1), "lgamma"),
        (lambda a: a + 1 if a.sum() > 0 else a, "Function.forward"),
    ],
)
def test_a_fallback_is_reported_once_or_refused(function, name):
    converted = convert(Function(function))
    (message,) = fallbacks_of(lambda: [converted(torch.ones(size)) for size in (2, 3, 3)])
    assert name in message
    with pytest.raises(syclone.Error, match=name):
        convert(Function(function), strict=True)(torch.ones(2))


def test_converted_modules_nest():
    module = nn.Sequential(convert(convert(nn.Linear(3, 2))), nn.Tanh())
    x = torch.randn(4, 3)
    assert_same(convert(module, strict=True)(x), F.linear(x, *module.parameters()).tanh())


@pytest.mark.filterwarnings("ignore::syclone.torch.FallbackWarning")
def test_packed_sequences_stay_in_pytorch():
    module = nn.GRU(3, 4)
    packed = nn.utils.rnn.pack_sequence([torch.randn(3, 3), torch.randn(2, 3)])
    assert_same(convert(module)(packed), module(packed))


def test_bad_calls_are_named():
    with pytest.raises(syclone.Error, match="expected an eager"):
        convert(torch.sin)
    with pytest.raises(syclone.Error, match="unknown precision"):
        convert(nn.ReLU(), precision="fp8")
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        convert(nn.Linear(3, 2), strict=True)(torch.ones(2, 4))
    with pytest.raises(syclone.Error, match="out of range"):
        convert(nn.Embedding(3, 2))(torch.tensor([5]))


def test_host_tensors_can_be_computed_on_any_device(device):
    module = small_network()
    compare(module, convert(module, device=device, strict=True), [torch.randn(3, 3, 4, 4)], 1e-4)


def test_autocast_and_inference_mode(place):
    module = small_network().to(place).eval()
    converted, x = convert(module, strict=True), torch.randn(3, 3, 4, 4, device=place)
    with torch.inference_mode():
        assert_same(converted(x.clone()), module(x))
    with torch.autocast(place, torch.bfloat16):
        compare(module, converted, [x], 3e-2, 1e-1)


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_back_end_of_torch_compile(dynamic, place):
    torch.compiler.reset()
    for _ in range(2):  # The second module takes the first one's graphs.
        module = small_network().to(place)
        compiled = torch.compile(
            module, backend="syclone", dynamic=dynamic, options={"strict": True}
        )
        for batch in (2, 3):
            compare(module, compiled, [torch.randn(batch, 3, 4, 4, device=place)], 1e-4)
