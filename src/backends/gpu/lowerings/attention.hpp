// Attention on any GPU, with a kernel for blocks of queries and one for the few of decoding.
#pragma once

#include <optional>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "ops/attention/lowering.hpp"

namespace syclone::gpu {

/// Aligned rows of whole vectors.
inline ops::RowFormat aligned_rows(std::optional<DType> type = std::nullopt) {
  return {"aligned rows", align_rows, type};
}

/// How many splits of `unit` keys or more give `wanted` work-groups, if each has `tile_rows` rows.
inline std::int64_t count_splits(const AttentionProblem& p, int tile_rows, int unit, int wanted) {
  constexpr std::int64_t most = 64;
  return std::min(
      {wanted / RowTiles(p, tile_rows, {}).groups(p), std::int64_t{ceil_div(p.keys, unit)}, most});
}

}  // namespace syclone::gpu
