"""Operators that move elements."""

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812

from cases.registry import N, add, add_layer, cases
from harness import Case
from networks import Net

add_layer("transpose", lambda n, x: n.Transpose(x, perm=[2, 0, 1]), lambda x: x.permute(2, 0, 1))
add_layer("reshape", lambda n, x: n.Reshape(x, [0, -1]), lambda x: x.flatten(1))
add_layer(
    "expand",
    lambda n, x: n.Expand(n.Unsqueeze(x, [1]), [2, 1, 1, 1, 1]),
    lambda x: x[:, None].expand(2, -1, -1, -1, -1),
)
add_layer(
    "slice",
    lambda n, x: n.Slice(x, [1, -1], [9, 0], [1, 2], [2, -2]),
    lambda x: x[:, 1::2, 1:].flip(2)[..., ::2],
)
add_layer("split", lambda n, x: n.Split(x, [1, 3], axis=1, outputs=2), lambda x: x.split([1, 3], 1))
add_layer(
    "concat", lambda n, x: n.Concat(x, n.Neg(x), x, axis=1), lambda x: torch.cat([x, -x, x], 1)
)
add_layer("tile", lambda n, x: n.Tile(x, [2, 1, 3]), lambda x: x.repeat(2, 1, 3))
add_layer("pad", lambda n, x: n.Pad(x, [0, 1, -1, 0, 0, 2]), lambda x: F.pad(x, (-1, 2, 1, 0)))
add_layer(
    "reflect",
    lambda n, x: n.Pad(x, [0, 0, 2, 0, 0, 1], mode="reflect"),
    lambda x: F.pad(x, (2, 1), "reflect"),
)
add_layer("trilu", lambda n, x: n.Trilu(x), torch.triu)
add_layer("top_k", lambda n, x: n.TopK(x, [3], outputs=2)[0], lambda x: x.topk(3)[0])
add_layer(
    "gather_rows",
    lambda n, x: n.Gather(x, [[2, 0], [-1, 2]]),
    lambda x: x[torch.tensor([[2, 0], [-1, 2]])],
)
add_layer(
    "gather_columns", lambda n, x: n.Gather(x, [4, 4, 1], axis=2), lambda x: x[..., [4, 4, 1]]
)
add_layer(
    "gather_tuples",
    lambda n, x: n.GatherND(x, [[0, 1], [2, 3], [0, 1]]),
    lambda x: x[[0, 2, 0], [1, 3, 1]],
)
add_layer(
    "gather_batched_tuples",
    lambda n, x: n.GatherND(x, [[1], [3], [0]], batch_dims=1),
    lambda x: x[[0, 1, 2], [1, 3, 0]],
    shape=[3, 4, 8],
)
add(
    "pad_with_a_value",
    lambda n, x, value: n.Pad(x, [2, 1], value),
    lambda x, value: torch.cat([value.expand(2), x, value[None]]),
    [N],
    [],
)


@cases(reduction=["none", "add", "mul", "max", "min"])
def scatter_and_gather_elements(draw, scale, reduction):
    net = Net()
    rows = [[0, 3, 1], [2, 0, 4]] if reduction == "none" else [[0, 3, 0], [2, 2, 2]]
    places = np.array(rows * scale)
    x, updates = (net.input(draw.array([2 * scale, columns])) for columns in (5, 3))
    y = net.ScatterElements(x, places, updates, axis=1, reduction=reduction)

    def function(x, updates):
        index = torch.tensor(places)
        if reduction == "none":
            y = x.scatter(1, index, updates)
        else:
            fold = {"add": "sum", "mul": "prod"}.get(reduction, "a" + reduction)
            y = x.scatter_reduce(1, index, updates, fold)
        return y, y.gather(1, index)

    return Case.of(net, [y, net.GatherElements(y, places, axis=1)], function)


add_layer(
    "enlarge",
    lambda n, x: n.Resize(x, "", np.float32([1, 3, 2])),
    lambda x: x.repeat_interleave(3, 1).repeat_interleave(2, 2),
)
add(
    "col2im",
    lambda n, x: n.Col2Im(x, [3, 4], [2, 3], pads=[0, 1, 0, 1]),
    lambda x: F.fold(x, [3, 4], [2, 3], padding=[0, 1]),
    [N, 12, 8],
)
