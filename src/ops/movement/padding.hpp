// What the rules for padded operands are written in, and the op that writes into a cache.
#pragma once

#include "ir/padding.hpp"
#include "ops/movement/selection.hpp"

namespace syclone::ops {

/// `x` with `filler` in the padding of those of `axes` that have any.
ir::Value fill_padding(ir::Padding& padding, ir::Value x, const Axes& axes, double filler);

/// The rule of an op that only gives its operand another shape.
ir::Value reshape_padded(ir::Padding& padding);

/// The indices of a gather or a scatter, which count from the actual end of padded data if they are
/// negative, and are out of range if they pass it. `always` does so for data that is not padded
/// too.
ir::Value indices_within(ir::Padding& padding, const Selection& selection, bool always = false);

/// Writes `fresh` into `cache` along `axis`, in place, and gives the whole cache. `starts` has the
/// position for each index of the first axis, or one for all. The cache must be an input of the
/// graph, and may hold floats of another type.
ir::Value append(ir::Value cache, ir::Value fresh, ir::Value starts, std::int64_t axis);

}  // namespace syclone::ops
