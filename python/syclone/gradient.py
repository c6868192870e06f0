"""Gradients as graphs."""

from collections.abc import Sequence

from syclone import _core
from syclone.feeds import list_names
from syclone.graph import Graph, Model


def grad(model: Model, of: str | Sequence[str], wrt: str | Sequence[str]) -> Graph:
    """Gives the model with the gradients of the outputs `of` for the inputs or weights `wrt`.

    Each output Y adds the input "Y_grad", and each X adds the output "X_grad": the gradient of the
    sum of Y times Y_grad. An earlier output of that name gives way, so the result can be
    differentiated again. A path that cannot be differentiated raises `Error`, which names the node.
    """
    return Graph(_core.grad(Graph(model)._handle, list_names("of", of), list_names("wrt", wrt)))
