#pragma once

#include "ir/graph.hpp"

namespace syclone::ops {

/// The position of each element of `x` among `keys`, or their number if it is not among them. They
/// are a constant of the same type: integers, floats or strings. Of equal keys the last one counts,
/// and a NaN equals a NaN.
ir::Value find_among(ir::Value x, ir::Value keys);

}  // namespace syclone::ops
