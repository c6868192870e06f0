// Non-maximum suppression, as the host sees it. A row is one class of one batch, and its candidates
// come in chunks, best first. In a mask, bit k stands for candidate k of a chunk.
#pragma once

#include <cstdint>

#include "backends/gpu/primitives/grid.hpp"
#include "ops/nn/portable/suppress.hpp"

namespace syclone::gpu {

struct RankedBoxes {
  static constexpr int chunk = 64;

  SuppressProblem p;
  const std::int32_t* order;  ///< Like the scores: all boxes, best first.
  std::int32_t rows;
  Divisor chunks{ceil_div(p.box_count, chunk)};
};

/// Compares all pairs, on the whole device. A work-item has a candidate and a chunk up to its own.
struct FindOverlaps {
  RankedBoxes ranked;
  std::uint64_t* overlaps;  ///< [row][chunk][candidate]
  Divisor candidates{ranked.p.box_count};

  [[nodiscard]] Grid grid() const {
    return one_item_each(std::int64_t{ranked.rows} * ranked.chunks.value() * candidates.value());
  }
};

/// A work-group goes through a row. It compares candidates with the boxes that it has kept, unless
/// it is given the overlaps.
struct Suppress {
  static constexpr int group_size = 256;
  static constexpr int max_chunks_with_overlaps = 512;
  static constexpr int local_bytes = 8 << 10;

  RankedBoxes ranked;
  const std::uint64_t* overlaps;
  float* kept_boxes;  ///< [row][capacity][4]

  [[nodiscard]] Grid grid() const { return {ranked.rows, group_size, local_bytes}; }
};

}  // namespace syclone::gpu
