// Matrix products with a weight that is mostly zeros.
#pragma once

#include "ops/product.hpp"

namespace syclone::ops {

/// Multiplies by the weight's other elements alone. Nothing if a dense product would be faster.
std::optional<ir::View> multiply_pruned(ir::Lowering& lowering, const Tail& tail);

}  // namespace syclone::ops
