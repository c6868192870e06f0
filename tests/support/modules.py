"""Comparing a converted PyTorch module with the eager one."""

import copy

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

PLACES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
torch.backends.cudnn.allow_tf32 = False


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def assert_same(found, wanted, tolerance=2e-5):
    for index, (ours, theirs) in enumerate(
        zip(tree_leaves(found), tree_leaves(wanted), strict=True)
    ):
        if theirs is None:
            assert ours is None or not ours.any(), index
            continue
        assert (ours.shape, ours.dtype, ours.device) == (
            theirs.shape,
            theirs.dtype,
            theirs.device,
        ), index
        errors, sizes = (ours.double() - theirs.double()).abs(), theirs.double().abs()
        assert errors.norm() <= tolerance * sizes.norm() + 1e-6, index
        # An element's error follows the terms of its sum, for which the largest result stands.
        assert not errors.numel() or errors.max() <= 2 * tolerance * sizes.max() + 1e-6, index


def differentiate(module, inputs):
    """Gives the outputs, and all gradients of a random mix of them as one vector."""
    inputs = tree_map_only(
        torch.Tensor, lambda x: x.clone().requires_grad_(x.is_floating_point()), inputs
    )
    outputs = tree_leaves(module(*inputs))
    ends = [y for y in outputs if y.requires_grad]
    sources = [x for x in (*tree_leaves(inputs), *module.parameters()) if x.requires_grad]
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(y.shape, generator=generator).to(y) for y in ends]
    found = (
        torch.autograd.grad(ends, sources, seeds, materialize_grads=True)
        if ends
        else [torch.zeros(1)]
    )
    return outputs, [y.requires_grad for y in outputs], torch.cat([x.flatten() for x in found])


def compare(module, converted, inputs, tolerance=2e-5, gradient_tolerance=None):
    """Checks a call without gradients and one with, and the buffers after them."""
    eager = copy.deepcopy(module)
    with torch.no_grad():
        assert_same(converted(*copy.deepcopy(inputs)), eager(*copy.deepcopy(inputs)), tolerance)
    found, wanted = differentiate(converted, inputs), differentiate(eager, inputs)
    assert_same(found[0], wanted[0], tolerance)
    assert found[1] == wanted[1]
    assert_same(found[2], wanted[2], gradient_tolerance or tolerance)
    assert_same(list(converted.buffers()), list(eager.buffers()), tolerance)
