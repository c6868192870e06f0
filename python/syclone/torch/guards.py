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


def guard_hooks() -> None:
    """Makes the frame that is being compiled depend on the length of each table of hooks."""
    tables = [
        guard.originating_source
        for guard in TracingContext.get().guards_context.dynamo_guards
        if guard.create_fn is GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT
    ]
    home = InstructionTranslator.current_tx().import_source(module.__name__)
    tables += [AttrSource(home, name) for name in _GLOBAL_HOOKS]
    install_guard(*(table.make_guard(GuardBuilder.SEQUENCE_LENGTH) for table in tables))
