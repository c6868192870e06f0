"""A converted module follows every change to the module that it was made of."""

import numpy as np
import pytest
import torch
from torch import nn
from torch._inductor import config as inductor_config
from torch.nn.modules import module as hooks
from torch.nn.utils import parametrizations, prune

import syclone
from modules import PLACES, Function, assert_same
from syclone.torch import convert, weights_changed

pytestmark = pytest.mark.filterwarnings("ignore:Using `torch.compile", "ignore:Full backward hook")

ROUTES = {
    "convert": convert,
    "compile": lambda m, **options: torch.compile(m, backend="syclone", options=options),
}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(2, 4, 2, 1, 1, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()
        )
        self.head = nn.Linear(36, 3)
        self.shift, self.gain, self.table = torch.zeros(3), 1.0, np.ones(3, "float32")

    def forward(self, x):
        return self.head(self.body(x)) * self.gain * torch.from_numpy(self.table) + self.shift


def results_of(side, x):
    with torch.no_grad():
        plain = side(x)
    x = x.clone().requires_grad_()
    y = side(x)
    trained = [p for p in side.parameters() if p.requires_grad]
    return plain, y, torch.autograd.grad(y.square().sum(), [x, *trained])


#: Each is made after the ones before it.
CHANGES = {
    "through .data": lambda m: m.head.weight.data[1, 2].add_(1),
    "through NumPy": lambda m: m.body[0].weight.detach().numpy()[3].fill(0.5),
    "a buffer": lambda m: m.body[1].running_var.data[2].fill_(4),
    "a plain tensor": lambda m: m.shift.numpy().fill(2),
    "an array": lambda m: m.table.fill(3),
    "new data": lambda m: setattr(m.head.weight, "data", m.head.weight.data.t().clone().t() + 1),
    "a state dict": lambda m: m.load_state_dict(Network().state_dict()),
    "a new parameter": lambda m: setattr(m.head, "bias", nn.Parameter(torch.ones(3))),
    "a new tensor": lambda m: setattr(m, "shift", torch.ones(3)),
    "a number": lambda m: setattr(m, "gain", 2.0),
    "a number again": lambda m: setattr(m, "gain", 3.0),
    "an epsilon": lambda m: setattr(m.body[1], "eps", 0.5),
    "a submodule": lambda m: m.body.__setitem__(2, nn.Sigmoid()),
    "a method": lambda m: setattr(m.body[2], "forward", torch.sin),
    "no gradient": lambda m: m.head.requires_grad_(False),
    "a gradient": lambda m: m.head.requires_grad_(True),
    "a mode": lambda m: m.body[1].train(),
    "a parametrization": lambda m: parametrizations.weight_norm(m.head),
    "pruning": lambda m: prune.l1_unstructured(m.body[0], "weight", 0.5),
}


@pytest.fixture(params=ROUTES)
def route(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=64):
        yield ROUTES[request.param]


def test_changes_show(route):
    module, x = Network().eval(), torch.randn(3, 2, 2, 2)
    converted = route(module, strict=True)
    results_of(converted, x)
    for name, change in CHANGES.items():
        change(module)
        try:
            assert_same(results_of(converted, x), results_of(module, x), 1e-4)
        except AssertionError as error:
            raise AssertionError(name) from error


def test_a_new_forward_of_the_class_shows(monkeypatch):
    module, x = Function(torch.sin), torch.ones(2)
    converted = convert(module, strict=True)
    converted(x)
    monkeypatch.setattr(Function, "forward", lambda _, x: x * 2)
    assert_same(converted(x), x * 2)


def doubled(_, *tensors):
    last = tensors[-1] if len(tensors) == 1 or torch.is_tensor(tensors[-1]) else tensors[0]
    return last * 2 if torch.is_tensor(last) else tuple(x * 2 for x in last)


def doubled_in_linear(module, *tensors):
    return doubled(module, *tensors) if type(module) is nn.Linear else None


@pytest.mark.filterwarnings("ignore::syclone.torch.FallbackWarning")
@pytest.mark.parametrize(
    "kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
)
def test_hooks_come_and_go(route, kind):
    module, x = nn.Sequential(nn.Tanh(), nn.Linear(3, 2), nn.Tanh()), torch.randn(2, 3)
    converted = route(module)
    plain = results_of(converted, x)
    for register in (
        lambda: getattr(hooks, f"register_module_{kind}")(doubled_in_linear),
        lambda: getattr(module[1], f"register_{kind}")(doubled),
        lambda: getattr(module, f"register_{kind}")(doubled),
    ):
        with register():
            wanted = results_of(module, x)
            assert not torch.allclose(wanted[2][0], plain[2][0])
            assert_same(results_of(converted, x), wanted)
        assert_same(results_of(converted, x), plain)
    hooks._global_is_full_backward_hook = None


def test_hooks_on_a_module_that_computes_nothing():
    module, x = nn.Sequential(nn.Identity()), torch.ones(2)
    converted = convert(module, strict=True)
    assert_same(converted(x), x)
    for register in (module[0].register_forward_hook, hooks.register_module_forward_hook):
        with register(doubled):
            assert_same(converted(x), module(x))


def test_a_hook_sees_the_whole_gradient_of_an_activation():
    module, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), torch.randn(2, 3)
    seen = []
    module[1].register_forward_hook(lambda _, __, y: seen.append(y))

    def gradient(side):
        return torch.autograd.grad(side(x).sum() + seen[-1].sum(), seen[-1])

    assert_same(gradient(convert(module, strict=True)), gradient(module))


@pytest.mark.parametrize("freezing", [False, True])
@pytest.mark.parametrize("place", PLACES)
@torch.no_grad()
def test_freeze_takes_a_snapshot(route, freezing, place):
    module = nn.Sequential(nn.Linear(30, 20), nn.Linear(20, 2)).to(place)
    x = torch.randn(2, 30, device=place)
    frozen = route(module, strict=True, freeze=True)
    with inductor_config.patch(freezing=freezing):
        first = frozen(x)
        module[0].weight.data[1, 2] += 1
        assert torch.equal(frozen(x), first)
        weights_changed()
        assert_same(frozen(x), module(x))
        for change in (
            lambda m: m.weight[1, 2].add_(1),
            lambda m: setattr(m.weight, "data", m.weight.data + 1),
            lambda m: setattr(m, "weight", nn.Parameter(m.weight * 2)),
        ):
            change(module[0])
            assert_same(frozen(x), module(x))


def lazy_tensors():
    negated = torch.tensor([2j, -4j]).conj().imag
    return [(negated, [-2, 4]), (torch._efficientzerotensor(2), [0, 0])]


@pytest.mark.parametrize(("x", "values"), lazy_tensors())
def test_lazy_tensors_are_read_with_their_values(x, values):
    graph = syclone.trace(
        lambda x: x * syclone.ops.weight("w", np.ones(2, "f")), x=("float32", [2])
    )
    session = syclone.Session(graph, "cpu")
    assert session.run(None, {"x": x})[0].numpy().tolist() == values
    assert syclone.to_device(x, "cpu").numpy().tolist() == values
    assert convert(Function(lambda x: x + 0), strict=True)(x).tolist() == values
    assert (syclone.torch.CSR(torch.eye(2)) @ x).tolist() == values
    trainer = syclone.Trainer(graph, "mse", syclone.SGD(0.0), device="cpu")
    assert trainer.step({"x": x}, torch.tensor(values).float()) == 0
    with pytest.raises(syclone.Error, match="lazy negation"):
        session.run(None, {"x": torch.ones(2)}, out={"y": x})


def test_a_tensor_without_memory_is_refused():
    x = torch.ones(4)
    x.untyped_storage().resize_(0)
    with pytest.raises(syclone.Error, match="no data"):
        syclone.to_device(x, "cpu")


def test_a_tensor_is_exported_with_its_own_gpu_current(monkeypatch):
    """PyTorch refuses any other. This one is on the host, and only says otherwise."""
    current = [0]

    def switch(index):
        previous, current[0] = current[0], index
        return previous

    class OnSecondGpu(torch.Tensor):
        is_cuda, device = True, torch.device("cuda:1")

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, **_):
            if current[0] != 1:
                raise BufferError("Can't export tensors on a different CUDA device index.")
            return torch.utils.dlpack.to_dlpack(self)

    monkeypatch.setattr(torch.cuda, "_exchange_device", switch)
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", switch)
    assert syclone.to_device(torch.ones(2).as_subclass(OnSecondGpu), "cpu").shape == (2,)
    assert current == [0]
