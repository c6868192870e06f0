"""Views, copies and indexing."""

from collections.abc import Sequence
from typing import Any

import torch

from syclone import ops
from syclone.torch.lowerings.site import Site, detach, lowers, require
from syclone.torch.sizes import expression_of
from syclone.tracing.values import Value, call

_END = 2**63 - 1


def _from_start(site: Site, places: Value) -> Value:
    """ONNX counts a negative index from the end. Without its sign bit, it is out of range."""
    return call("BitwiseAnd", site.typed(places, torch.int64), _END)


lowers("clone alias _to_copy lift_fresh lift_fresh_copy")(lambda _, x: x)
lowers("detach")(lambda site, x: detach(x) if site.fake(0).is_floating_point() else x)
lowers("view _unsafe_view _reshape_alias")(lambda site, x, *_: site.reshape(x, site.result.shape))
lowers("expand")(lambda site, x, *_: call("Expand", x, site.shape()))
lowers("unsqueeze")(lambda _, x, axis: call("Unsqueeze", x, [axis]))
lowers("permute")(lambda _, x, order: ops.transpose(x, [axis % x.ndim for axis in order] or None))
lowers("t")(lambda _, x: x.T)
lowers("select.int")(
    lambda site, x, axis, index: call("Gather", x, site.sizes.number(index), axis=axis)
)
lowers("gather")(
    lambda site, x, axis, index, _: call("GatherElements", x, _from_start(site, index), axis=axis)
)
lowers("tril")(lambda site, x, diagonal: call("Trilu", x, site.sizes.number(diagonal), upper=0))
lowers("triu")(lambda site, x, diagonal: call("Trilu", x, site.sizes.number(diagonal), upper=1))


@lowers("squeeze squeeze.dim squeeze.dims")
def squeeze(site: Site, x: Value, axes: int | Sequence[int] | None = None) -> Value:
    if site.result.ndim == x.ndim:
        return x
    named = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return call(
        "Squeeze", x, [axis for axis in named if expression_of(site.fake(0).shape[axis]) == 1]
    )


@lowers("transpose.int")
def swap_axes(_: Site, x: Value, a: int, b: int) -> Value:
    if x.ndim == 0:
        return x
    order = list(range(x.ndim))
    order[a], order[b] = order[b], order[a]
    return ops.transpose(x, order)


@lowers("slice.Tensor")
def narrow(site: Site, x: Value, axis: int, start: Any, end: Any, step: Any = 1) -> Value:
    start, end = 0 if start is None else start, _END if end is None else end
    return call(
        "Slice", x, site.sizes.vector([start]), site.sizes.vector([end]), [axis], [int(step)]
    )


@lowers("split.Tensor split_with_sizes")
def split(site: Site, x: Value, _: Any, axis: int) -> list[Value]:
    parts, start = [], 0
    for part in site.result:
        parts.append(narrow(site, x, axis, start, start + part.shape[axis]))
        start += part.shape[axis]
    return parts


@lowers("unbind.int")
def unbind(site: Site, x: Value, axis: int) -> list[Value]:
    return [call("Gather", x, index, axis=axis) for index in range(len(site.result))]


@lowers("cat")
def concatenate(site: Site, parts: Sequence[Value], axis: int) -> Value:
    """An empty vector may stand among parts of any rank."""
    return ops.concat([site.typed(x) for x in parts if x.ndim == site.result.ndim], axis)


@lowers("flip")
def flip(_: Site, x: Value, axes: Sequence[int]) -> Value:
    return (
        call("Slice", x, [-1] * len(axes), [-_END] * len(axes), list(axes), [-1] * len(axes))
        if axes
        else x
    )


@lowers("roll")
def roll(site: Site, x: Value, shifts: Sequence[Any], axes: Sequence[int]) -> Value:
    if not axes:
        return site.reshape(
            _roll(site, call("Reshape", x, [-1]), 0, shifts[0], site.result.numel()),
            site.result.shape,
        )
    for shift, axis in zip(shifts, axes, strict=True):
        x = _roll(site, x, axis, shift, site.result.shape[axis])
    return x


def _roll(site: Site, x: Value, axis: int, shift: Any, size: Any) -> Value:
    cut = size - shift % size if size > 0 else 0
    return ops.concat([narrow(site, x, axis, cut, None), narrow(site, x, axis, 0, cut)], axis)


@lowers("repeat")
def repeat(site: Site, x: Value, counts: Sequence[Any]) -> Value:
    return call("Tile", x[(None,) * (len(counts) - x.ndim)], site.sizes.vector(counts))


@lowers("index_select")
def index_select(site: Site, x: Value, axis: int, index: Value) -> Value:
    return call("Gather", x, _from_start(site, index if index.ndim else index[None]), axis=axis)


@lowers("embedding")
def embedding(
    site: Site, table: Value, ids: Value, padding: Any, by_frequency: bool, is_sparse: bool
) -> Value:
    rows = call("Gather", table, _from_start(site, ids))
    if not site.has_gradient:
        return rows
    require(not by_frequency and not is_sparse, "its gradient is sparse, or scaled by frequency")
    if padding < 0:
        return rows
    return site.flat_where((ids == int(padding))[..., None], rows)


@lowers("index.Tensor _unsafe_index.Tensor")
def index(site: Site, x: Value, keys: Sequence[Value | None]) -> Value:
    given = {axis: key for axis, key in enumerate(keys) if key is not None}
    require(all(key.dtype in ("int32", "int64") for key in given.values()), "it indexes by a mask")
    axes = list(given)
    if len(axes) == 1:
        return call("Gather", x, given[axes[0]], axis=axes[0])
    rank = max(key.ndim for key in given.values())
    # The keys' axes come first, unless they index neighbours.
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    shape = site.sizes.vector(site.result.shape[first : first + rank])
    places = ops.concat(
        [call("Expand", site.typed(key, torch.int64), shape)[..., None] for key in given.values()],
        -1,
    )
    y = call(
        "GatherND",
        ops.transpose(x, axes + [axis for axis in range(x.ndim) if axis not in given]),
        places,
    )
    return ops.transpose(
        y, [*range(rank, rank + first), *range(rank), *range(rank + first, y.ndim)] or None
    )


@lowers("pad")
def pad(site: Site, x: Value, widths: Sequence[Any], mode: str, filler: Any) -> Value:
    axes = [-1 - pair for pair in range(len(widths) // 2)]
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return call(
        "Pad",
        x,
        site.sizes.vector([*widths[::2], *widths[1::2]]),
        site.typed(filler or 0),
        ops.constant(axes),
        mode=mode,
    )


lowers("constant_pad_nd")(lambda site, x, widths, filler: pad(site, x, widths, "constant", filler))
