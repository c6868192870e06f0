// Hopper's kernel for attention over many queries, as the host sees it.
#pragma once

#include <utility>

#include "backends/gpu/kernels.hpp"
#include "backends/nvidia/tensor_map.hpp"

namespace syclone::gpu {

/// Turns a batch into the last two coordinates of `TensorMap::Kind::stacks`.
struct StackAxes {
  [[nodiscard]] std::pair<int, int> locate(std::uint32_t batch) const {
    repeats.peel(batch);
    const int first = inner.peel(batch);
    return {first, static_cast<int>(batch)};
  }

  Divisor repeats;  ///< So many adjacent batches have one matrix.
  Divisor inner;
};

/// Needs q, k and v of type `T` and of up to `Depth` columns, a positive scale, and neither a bias
/// nor a mask. Its work-groups persist, and take the next tile of queries as they become free.
template <class T, int Depth>
struct HopperAttention {
  static constexpr bool awaits_inputs_itself = true;
  /// With small heads the exponentials take as long as the products, and need a third warpgroup to
  /// hide.
  static constexpr int warpgroups = Depth == 64 ? 3 : 2;
  static constexpr int max_registers = warpgroups == 3 ? 128 : 168;
  static constexpr int tile_queries = 64 * warpgroups;
  static constexpr int block_keys = Depth == 256 ? 80 : 128;
  static constexpr int stages = 2;
  static constexpr int q_bytes = tile_queries * Depth * 2;
  static constexpr int block_bytes = block_keys * Depth * 2;
  static constexpr int barriers_offset = q_bytes + 2 * stages * block_bytes;

  std::array<TensorMap, 3> maps;  ///< Of q, k and v.
  std::array<StackAxes, 3> stacks;
  AttentionProblem problem;
  /// Tiles go through a section of batches whose keys fit the cache, with the last queries first.
  Divisor section_tiles;
  Divisor section_batches;
  Divisor last_section_batches;
  std::int32_t query_tiles;
  std::int32_t tiles;
  std::int32_t groups;
  std::int32_t* counter;

  [[nodiscard]] Grid grid() const {
    return {.groups = groups,
            .group_size = (warpgroups + 1) * 128,
            .local_bytes = barriers_offset + 256,
            .descriptors = 3};
  }
};

}  // namespace syclone::gpu
