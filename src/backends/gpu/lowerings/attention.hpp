// Attention on any GPU, which has a kernel for single queries, as decoding has them.
#pragma once

#include <optional>

#include "backends/gpu/lowerings/staging.hpp"
#include "ops/nn/attention_lowering.hpp"

namespace syclone::gpu {

/// Aligned rows of whole vectors.
inline ops::RowFormat aligned_rows(std::optional<DType> type = std::nullopt) {
  return {"aligned rows", align_rows, type};
}

/// Lowers to `AttendAlone`, whose limits on the size of a head must hold.
View attend_alone(const ops::Attention& op, Lowering& lowering);

}  // namespace syclone::gpu
