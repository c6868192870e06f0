// Computing a dense value only where a sparse tensor has entries.
#pragma once

#include "ops/sparse/sparse.hpp"

namespace syclone::ops {

/// What `x`, broadcast to the pattern's shape, has at its entries: a vector, or a scalar if it has
/// only one element. Products, and element-wise functions of them, are computed only there.
Value at_entries(const Pattern& pattern, Value x);

}  // namespace syclone::ops
