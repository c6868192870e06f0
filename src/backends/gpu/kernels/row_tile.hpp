// What the attention kernels for few rows share.
#pragma once

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/entry.hpp"

namespace syclone::gpu {

/// A work-group's part of `RowTiles`.
struct RowTile {
  struct Row {
    std::uint32_t batch;
    int query;
  };

  RowTile(const AttentionProblem& p, const RowTiles& tiles, int tile_rows, std::uint32_t group)
      : sharing(tiles.sharing) {
    split = tiles.split_count.peel(group);
    index = group;
    first = tiles.tiles.peel(group) * tile_rows;
    count = sycl::min(tile_rows, p.queries * p.sharing - first);
    first_batch = group * p.sharing;
  }

  /// The last row stands in for those past it.
  [[nodiscard]] Row row(int number) const {
    auto query = static_cast<std::uint32_t>(first + sycl::min(number, count - 1));
    const int head = sharing.peel(query);
    return {first_batch + head, static_cast<int>(query)};
  }

  [[nodiscard]] KeyRange seen(const Scoring& scoring, const Alignment& alignment) const {
    return alignment.seen_by(scoring, row(0).query, row(count - 1).query);
  }

  Divisor sharing;
  std::uint32_t index;  ///< Among all tiles.
  std::uint32_t first_batch;
  int first;
  int count;
  int split;
};

inline std::int32_t row_at(const AttentionProblem::Matrices& matrices, std::uint32_t batch,
                           int row) {
  return matrices.batch_at(batch) + row * matrices.row_stride;
}

/// A visible key's score, from its product with the query. The two rows are null or the query's.
inline float final_score(const Scoring& scoring, const float* bias, const float* mask, int key,
                         float product) {
  const float added = bias != nullptr ? bias[key] : 0;
  if (mask != nullptr && mask[key] == 0) return scoring.filler + (scoring.fills_first ? added : 0);
  if (scoring.softcap == 0) return sycl::fma(product, scoring.scale, added);
  return sycl::fma(sycl::tanh(product * scoring.scale / scoring.softcap), scoring.softcap, added);
}

inline const float* row_if(const AttentionProblem::Matrices& matrices, const RowTile::Row& row) {
  return matrices.data ? matrices.data.as<float>() + row_at(matrices, row.batch, row.query)
                       : nullptr;
}

}  // namespace syclone::gpu
