"""Guards that Dynamo leaves out, without which a graph would miss the hooks that come later."""

from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import TracingContext
from torch.nn.modules import module

_GLOBAL_HOOKS = (
    "_global_forward_pre_hooks",
    "_global_forward_hooks",
    "_global_backward_pre_hooks",
    "_global_backward_hooks",
)


def count_global_hooks() -> tuple[int, ...]:
    return tuple(len(getattr(module, name)) for name in _GLOBAL_HOOKS)


def guard_hooks(*, has_gradients: bool) -> None:
    """Makes the frame that is being compiled depend on the length of each table of hooks.

    Each guard costs time in every call, so those of tables that cannot matter are dropped.
    """
    names = ["_forward_pre_hooks", "_forward_hooks"]
    names += ["_backward_pre_hooks", "_backward_hooks"] if has_gradients else []
    guards = TracingContext.get().guards_context.dynamo_guards
    skipped = [x for x in guards if x.create_fn is GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT]
    for guard in skipped:
        guards.inner.discard(guard)
    tables = [x.originating_source for x in skipped if x.name.endswith(tuple(names))]
    source = InstructionTranslator.current_tx().import_source(module.__name__)
    tables += [AttrSource(source, name) for name in _GLOBAL_HOOKS]
    install_guard(*(table.make_guard(GuardBuilder.SEQUENCE_LENGTH) for table in tables))
