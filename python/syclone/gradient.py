"""Transforms of graphs: gradients, and many samples at once."""

from collections.abc import Sequence

from syclone import _core
from syclone.feeds import list_names
from syclone.graph import Graph, Model


def _derived(handle: _core.Graph, model: Graph) -> Graph:
    """A sparse matrix's gradient lies on its pattern."""
    graph = Graph(handle)
    graph._patterns = {f"{name}_grad": x for name, x in model._patterns.items()} | model._patterns
    return graph


def grad(model: Model, of: str | Sequence[str], wrt: str | Sequence[str]) -> Graph:
    """Gives the model with the gradients of the outputs `of` for the inputs or weights `wrt`.

    Each output Y adds the input "Y_grad", and each X adds the output "X_grad": the gradient of the
    sum of Y times Y_grad. An earlier output of that name gives way, so the result can be
    differentiated again. A path that cannot be differentiated raises `ModelError` with the node.
    """
    graph = Graph(model)
    return _derived(_core.grad(graph._handle, list_names("of", of), list_names("wrt", wrt)), graph)


def split_grad(
    model: Model, of: str | Sequence[str], wrt: str | Sequence[str]
) -> tuple[Graph, Graph]:
    """Gives the same gradient as a forward and a backward pass, in which weights are inputs.

    The first gives the model's outputs and then "saved 0", "saved 1" and so on. The second takes
    those, "Y_grad" and some of the first one's inputs, and gives "X_grad".
    """
    graph = Graph(model)
    forward, backward = _core.split_grad(
        graph._handle, list_names("of", of), list_names("wrt", wrt)
    )
    return _derived(forward, graph), _derived(backward, graph)


def vmap(model: Model, over: str | Sequence[str]) -> Graph:
    """Gives the model for many samples at once. Of a gradient, it gives each sample's own.

    The inputs `over` and all outputs get a first axis of samples, which share the other inputs.
    """
    return Graph(_core.vmap(Graph(model)._handle, list_names("over", over)))
