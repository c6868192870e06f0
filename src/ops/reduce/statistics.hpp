// What norms are made of, in forms that are accurate and have finite gradients.
#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace syclone::ops {

/// Whether a node adds elements up along axes, as a mean does too.
bool is_sum(const ir::Node& node);

/// The axes of a mean. Nothing for any other value.
std::optional<Axes> averaged_axes(ir::Value value);

/// A value near the elements along `axes`, which is one of them if they are close together. It has
/// no gradient, so use it only where it cancels. See kernels/pivot.hpp.
ir::Value find_pivot(ir::Value x, const Axes& axes);

/// `x` less its mean. Equal elements give exactly zero.
ir::Value centre(ir::Value x, const Axes& axes);

/// Whether `x` is a difference from a pivot, as `centre` makes them.
bool is_pivoted(ir::Value x);

/// The p-norm, from the sum of the p-th powers. Its gradient at zero is zero.
ir::Value norm_from_powers(ir::Value sum, double p);

}  // namespace syclone::ops
