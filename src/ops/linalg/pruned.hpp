// Matrix products with a weight that is mostly zeros.
#pragma once

#include "ops/linalg/product.hpp"

namespace syclone::ops {

/// The share of non-zeros below which a sparse product with so many columns beats a dense one.
/// With `rounds_factors`, the dense one may use fewer bits than float32 has, and so is faster.
using BreakEven = double (*)(bool rounds_factors, std::int64_t columns);

double portable_break_even(bool rounds_factors, std::int64_t columns);

/// Multiplies by the weight's non-zeros alone. Nothing if a dense product would be faster.
std::optional<View> multiply_pruned(Lowering& lowering, const EpilogueSpec& epilogue,
                                    BreakEven break_even = portable_break_even);

}  // namespace syclone::ops
