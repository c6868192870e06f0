"""What a node of Dynamo's graph does, as calls of the ATen operators that have lowerings."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from syclone.torch.lowerings import LOWERINGS, name_of

_QUERIES = frozenset(
    "device layout dim size stride numel is_contiguous sym_size sym_stride sym_numel "
    "sym_storage_offset sym_is_contiguous".split()
)

#: The decompositions whose gradients are the operators' own, at kinks and singular points too.
#: PyTorch does not promise that, as it differentiates before it decomposes.
_KEEP_GRADIENTS = frozenset(
    "_chunk_cat _prelu_kernel _safe_softmax _upsample_nearest_exact1d _upsample_nearest_exact2d "
    "_upsample_nearest_exact3d _weight_norm_interface addcdiv addcmul addr affine_grid_generator "
    "alias_copy aminmax block_diag channel_shuffle deg2rad diag_embed diagonal_copy expand_copy "
    "eye glu hardshrink heaviside im2col isneginf isposinf lerp linalg_cross linspace logit "
    "logsumexp mse_loss nan_to_num nansum nll_loss2d_forward nll_loss_forward norm pixel_shuffle "
    "pixel_unshuffle rad2deg reflection_pad1d reflection_pad2d reflection_pad3d renorm "
    "replication_pad1d replication_pad2d replication_pad3d rot90 rsub select_scatter sgn "
    "special_entr split_with_sizes_copy squeeze_copy stack sum t_copy take threshold trace "
    "transpose_copy unfold_copy unsafe_split unsafe_split_with_sizes unsqueeze_copy "
    "upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d "
    "upsample_nearest3d upsample_trilinear3d vdot".split()
)


def example_of(node: fx.Node) -> Any:
    """The fake result that Dynamo has found, or None."""
    return node.meta.get("example_value")


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def needs_gradient(node: fx.Node) -> bool:
    return any(x.requires_grad for x in tensors_in(example_of(node)))


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@dataclass(frozen=True)
class Step:
    """A call on fake tensors. `writes` are the arguments that it changes."""

    operator: OpOverload
    arguments: dict[str, Any]
    result: Any
    writes: list[torch.Tensor]


@dataclass(frozen=True)
class Recording:
    steps: list[Step]
    result: Any

    #: For each fake tensor that stands for an operand: its node, and its place among that one's.
    sources: dict[torch.Tensor, tuple[fx.Node, int]]

    @functools.cached_property
    def reads(self) -> list[fx.Node]:
        """The operands whose elements it uses, rather than only their shape."""
        used = tensors_in([[step.arguments for step in self.steps], self.result])
        return list({self.sources[x][0]: None for x in used if x in self.sources})

    @functools.cached_property
    def writes(self) -> list[fx.Node]:
        return [self.sources[x][0] for step in self.steps for x in step.writes if x in self.sources]

    @property
    def is_view(self) -> bool:
        """Whether it changes nothing, and gives nothing but sizes and its operands' memory."""
        given = set(map(storage_of, self.sources))
        return not any(step.writes for step in self.steps) and given.issuperset(
            map(storage_of, tensors_in(self.result))
        )

    @property
    def writes_through_view(self) -> bool:
        """Whether it writes memory that another tensor shares, which a graph cannot express."""
        tensors = {*self.sources, *tensors_in([step.result for step in self.steps])}
        storages = [storage_of(x) for x in tensors]
        return any(storages.count(storage_of(x)) > 1 for step in self.steps for x in step.writes)


@functools.cache
def _decompositions() -> Mapping[Any, Callable[..., Any]]:
    return core_aten_decompositions().materialize()


def _bind(operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        slot.name: args[index] if index < len(args) else kwargs.get(slot.name, slot.default_value)
        for index, slot in enumerate(operator._schema.arguments)
    }


def _find_writes(operator: OpOverload, arguments: dict[str, Any]) -> list[torch.Tensor]:
    if name_of(operator) == "batch_norm" and arguments["training"]:  # Its schema does not say so.
        return tensors_in([arguments["running_mean"], arguments["running_var"]])
    slots = operator._schema.arguments
    return tensors_in(
        [arguments[slot.name] for slot in slots if slot.alias_info and slot.alias_info.is_write]
    )


class _Recorder(TorchDispatchMode):
    """Below autograd, a mode sees operators such as `lstm` before PyTorch takes them apart."""

    def __init__(self, *, has_gradient: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Step] = []
        self._has_gradient = has_gradient

    def _may_decompose(self, operator: OpOverload) -> bool:
        return operator in _decompositions() and (
            not self._has_gradient or name_of(operator).partition(".")[0] in _KEEP_GRADIENTS
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket.__name__ in _QUERIES:
            return func(*args, **kwargs)
        if name_of(func) not in LOWERINGS:
            with self:
                result = func.decompose(*args, **kwargs)
                if result is NotImplemented and self._may_decompose(func):
                    result = _decompositions()[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        arguments = _bind(func, args, kwargs)
        self.steps.append(
            Step(func, arguments, func(*args, **kwargs), _find_writes(func, arguments))
        )
        return self.steps[-1].result


def _is_builtin(node: fx.Node) -> bool:
    """Whether it is PyTorch's or Python's own. Other nodes may hide graphs or gradient rules."""
    if node.op != "call_function":
        return node.op == "call_method"
    package = (getattr(node.target, "__module__", None) or "").partition(".")[0]
    return package in ("torch", "_operator", "builtins", "math") and not isinstance(
        node.target, torch._ops.HigherOrderOperator
    )


def record(node: fx.Node) -> Recording | None:
    """Gives None for a node that cannot be run again on fake tensors."""
    examples = [example_of(each) for each in (node, *node.all_input_nodes)]
    tensors = tensors_in(examples)
    if not _is_builtin(node) or any(example is None for example in examples):
        return None
    if any(
        type(x) is not torch._subclasses.FakeTensor or x.layout != torch.strided for x in tensors
    ):
        return None
    if not tensors:
        return Recording([], examples[0], {})

    with tensors[0].fake_mode, enable_python_dispatcher(), torch.no_grad():  # type: ignore[attr-defined]
        # In-place operators give one example to several nodes.
        operands = {
            each: tree_map_only(torch.Tensor, torch.detach, example_of(each))
            for each in node.all_input_nodes
        }
        args, kwargs = fx.map_arg((node.args, node.kwargs), operands.__getitem__)
        function: Any = node.target
        if node.op == "call_method":
            function, args = getattr(args[0], function), args[1:]
        recorder = _Recorder(has_gradient=needs_gradient(node))
        with torch._C._AutoDispatchBelowAutograd(), recorder:
            result = function(*args, **kwargs)
    sources = {
        x: (each, place)
        for each, given in operands.items()
        for place, x in enumerate(tensors_in(given))
    }
    return Recording(recorder.steps, result, sources)
