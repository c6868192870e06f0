#pragma once

#include "ir/graph.hpp"
#include "ops/kernels/function.hpp"

namespace syclone::ops {

/// Folds `axes` with `add`, `mul`, `maximum` or `minimum`, and keeps them with an extent of one.
ir::Value reduce(Fn fn, ir::Value x, const Axes& axes);
ir::Value mean(ir::Value x, const Axes& axes);

/// Sums `x`, times `factors` if there are any, over the axes that `model` is broadcast along.
ir::Value sum_like(ir::Value x, ir::Value model, ir::Value factors = {});

/// Whether `value` is a mean over these axes, which are in rising order.
bool is_mean(ir::Value value, const Axes& axes);

/// Whether a node sums its only operand over all axes but the last.
bool sums_rows(const ir::Node& node);

/// The axes of an image after its batch and channels.
Axes spatial_axes(ir::Value image);

}  // namespace syclone::ops
