// Matrix products with a weight that is mostly zeros.
#pragma once

#include "ops/linalg/product.hpp"

namespace syclone::ops {

/// Multiplies by the weight's other elements alone. Nothing if a dense product would be faster.
std::optional<View> multiply_pruned(Lowering& lowering, const EpilogueSpec& epilogue);

}  // namespace syclone::ops
