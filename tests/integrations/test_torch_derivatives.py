"""Higher and forward-mode derivatives through `syclone.torch`, against eager PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import func, nn
from torch.autograd import forward_ad, grad

import syclone
from modules import PLACES, Function, assert_same, differentiate
from syclone.torch import CSR, FallbackWarning, convert


@pytest.fixture(params=PLACES)
def place(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


def compiled(module, **options):
    return torch.compile(module, backend="syclone", options=options)


def penalty_gradients(module, x, order=1):
    """Those of a loss that holds a derivative, as gradient penalties and physics do."""
    x = x.clone().requires_grad_()
    slope = u = module(x)
    module(x + 1)  # A batch norm's statistics move on.
    for _ in range(order):
        (slope,) = grad(slope.sin().sum(), x, create_graph=True)
    loss = u.square().mean() + slope.square().mean()
    return torch.cat([g.flatten() for g in grad(loss, [x, *module.parameters()])])


@pytest.mark.parametrize("route", [convert, compiled])
def test_a_physics_loss_with_second_derivatives(route, place):
    module = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.SiLU(), nn.Linear(8, 1))
    converted = route(module.to(place), strict=True)
    for batch in (5, 5, 7):
        x = torch.randn(batch, 2, device=place)
        assert_same(penalty_gradients(converted, x, 2), penalty_gradients(module, x, 2), 1e-4)


class Attention(nn.Linear):
    def forward(self, x):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(x, super().forward(x), x.sin(), is_causal=True)


LAYERS = {
    "convolution": lambda: nn.Sequential(
        nn.Conv2d(4, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.LeakyReLU(), nn.ConvTranspose2d(6, 2, 2, 2)
    ),
    "pooling": lambda: nn.Sequential(
        nn.Conv2d(4, 4, 3, groups=4), nn.MaxPool2d(2), nn.Upsample(None, 2), nn.AvgPool2d(2, 1)
    ),
    "norms": lambda: nn.Sequential(nn.LayerNorm(8), nn.GELU(), nn.GroupNorm(2, 4), nn.Softmax(1)),
    "attention": lambda: Attention(8, 8),
    "recurrence": lambda: nn.Sequential(
        Function(lambda x: x[0]), nn.LSTM(8, 4), Function(lambda y: y[0])
    ),
}


@pytest.mark.filterwarnings("ignore::syclone.torch.FallbackWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_a_gradient_penalty(name, place):
    module, x = LAYERS[name]().to(place), torch.randn(3, 4, 8, 8, device=place)
    converted = convert(copy.deepcopy(module))
    with torch.backends.cudnn.flags(enabled=False):
        assert_same(penalty_gradients(converted, x), penalty_gradients(module, x), 2e-4)
    assert_same(list(converted.buffers()), list(module.buffers()))


@pytest.mark.filterwarnings("ignore::syclone.torch.FallbackWarning")
def test_a_module_that_takes_a_gradient_itself(place):
    class Forces(nn.Sequential):
        def forward(self, x):
            hidden = self[0](x)
            energy = self[1](hidden.tanh()) + hidden.sum()
            return torch.cat(grad(energy.sum(), [x, hidden], create_graph=True), 1)

    module = Forces(nn.Linear(3, 4), nn.Linear(4, 1, bias=False)).to(place)
    inputs = [torch.randn(2, 3, device=place)]
    assert_same(*(differentiate(side, inputs)[::2] for side in (convert(module), module)))


def test_gradgradcheck(place):
    converted = convert(Function(lambda a, b: (a.tanh() @ b, (a * a).sum(0))), strict=True)
    inputs = torch.randn(2, 3, 3, dtype=torch.float64, device=place).requires_grad_().unbind()
    assert torch.autograd.gradgradcheck(converted, inputs, fast_mode=True)


def test_derivatives_share_the_mask_of_dropout(place):
    x = torch.ones(100, device=place, requires_grad=True)
    y = convert(Function(lambda x: F.dropout(x**3)), strict=True)(x)
    (slope,) = grad(y.sum(), x, create_graph=True)
    assert_same([slope, *grad(slope.sum(), x)], [3 * y, 6 * y])


def test_a_second_derivative_is_refused_after_an_input_has_changed():
    x, shift = torch.ones(2, requires_grad=True), torch.ones(2)
    y = convert(Function(lambda x, shift: (x + shift).exp()), strict=True)(x, shift)
    shift += 1
    assert_same(grad(y.sum(), x, retain_graph=True), [y])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        grad(y.sum(), x, create_graph=True)


def test_an_unused_output_takes_no_part(place):
    converted = convert(Function(lambda a, b: (a * 2, (a * b).sqrt())), strict=True)
    a, b = (torch.zeros(2, device=place, requires_grad=True) for _ in range(2))
    for _ in range(2):
        of_a, of_b = grad(converted(a, b)[0].sum(), [a, b], allow_unused=True)
        assert of_a.tolist() == [2, 2]
        assert of_b is None
    assert_same(grad(converted(a + 1, b + 1)[1].sum(), b), [b + 0.5])


def by_dual_numbers(f):
    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))).tangent

    return tangent


def of_sum(transform):
    return lambda f: transform(lambda x: f(x).square().sum())


TRANSFORMS = {
    "dual numbers": by_dual_numbers,
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x.cos(),)),
    "vmap": lambda f: lambda x: func.vmap(f, 1)(torch.stack([x, x * x], 1)),
    "grad": of_sum(func.grad),
    "hessian": of_sum(func.hessian),
    "forward twice": lambda f: func.jacfwd(func.jacfwd(f)),
    "reverse twice": lambda f: func.jacrev(func.jacrev(f)),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(f)),
    "autograd's hessian": of_sum(lambda f: lambda x: torch.autograd.functional.hessian(f, x)),
    "autograd's jvp": lambda f: lambda x: torch.autograd.functional.jvp(f, x, x.cos()),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_of_sparse_operations(name, place):
    dense = torch.tensor([[4.0, 0, 1], [0, 3, 0], [2, 0, 5]], dtype=torch.float64, device=place)
    a, x = CSR(dense), torch.rand(3, dtype=torch.float64, device=place) + 1
    found = TRANSFORMS[name](lambda x: (a * x).solve(x.sin()) + (a * x) @ x)(x)
    wanted = TRANSFORMS[name](lambda x: (dense * x).inverse() @ x.sin() + (dense * x) @ x)(x)
    assert_same(found, wanted, 1e-10)


@pytest.mark.filterwarnings("ignore::syclone.torch.FallbackWarning")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_around_and_within_a_converted_module(name, place):
    module, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()).to(place), torch.randn(3, device=place)
    wanted = TRANSFORMS[name](module)(x)
    for route in (convert, compiled):
        converted = route(module)
        converted(x)
        assert_same(TRANSFORMS[name](converted)(x), wanted)
    if name in ("dual numbers", "jvp", "grad"):
        assert_same(convert(Function(TRANSFORMS[name](module)))(x), wanted)


def test_batched_seeds_are_refused():
    for function in (CSR(torch.eye(3)).__matmul__, convert(nn.Linear(3, 2))):
        with pytest.raises(RuntimeError, match="storage"):
            torch.autograd.functional.jacobian(function, torch.ones(3), vectorize=True)


def test_a_transform_is_reported_or_refused():
    module, x = nn.Linear(3, 2), torch.randn(3)
    with pytest.warns(FallbackWarning, match="forward mode"):
        by_dual_numbers(convert(module))(x)
    with pytest.raises(syclone.Error, match="forward mode"):
        by_dual_numbers(convert(module, strict=True))(x)
