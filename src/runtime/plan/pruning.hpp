// Finding the weights that are mostly zeros.
#pragma once

#include <optional>

#include "ops/sparse/patterns/pattern.hpp"
#include "runtime/plan/lowerer.hpp"

namespace syclone::runtime {

/// The non-zeros of a fixed float32 matrix or of its transpose, and one more row of stored zeros,
/// whose products show where the other factor is not finite. Nothing if a sample of the weight
/// that it comes from shows too few zeros for any sparse kernel.
std::optional<sparse::Matrix> compress_weight(const ConcreteGraph& graph, ir::NodeId id,
                                              bool transposed);

}  // namespace syclone::runtime
