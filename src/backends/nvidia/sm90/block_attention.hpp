// Hopper's kernel for the gradient of attention and for short sequences, as the host sees it.
#pragma once

#include "backends/nvidia/sm90/attention.hpp"

namespace syclone::gpu {

/// What a work-group owns a block of, and what it gives for that.
enum class Sweep : std::uint8_t {
  forward,   ///< Queries: the result.
  by_query,  ///< Queries: their gradients, and a `BlockSummary`.
  by_key,    ///< Keys and values: their gradients, summed over the heads that share them.
};

struct BlockAttentionProblem {
  static constexpr int block = 64;

  enum Matrix : std::uint8_t { q, k, v, seed, result, of_q, of_k, of_v, matrices };

  /// What the gradient of a softmax needs to know of a block of queries.
  struct BlockSummary {
    std::array<float, block> top;       ///< The greatest score.
    std::array<float, block> exponent;  ///< Turns a power of two into a weight.
    std::array<float, block> mean;      ///< Of the weights' gradients, by their weights.
  };

  std::array<TensorMap, matrices> maps;
  std::array<StackAxes, matrices> stacks;
  AttentionProblem problem;
  BlockSummary* summaries = nullptr;  ///< [batch, block]
  std::int32_t heads = 1;             ///< That share a work-group's keys.
  Divisor owners;                     ///< The batches of its results.
  Divisor blocks;                     ///< Of their rows.
};

/// Needs matrices of type `T` and of up to `Panels` times 64 columns, a positive scale, and no
/// mask, cap or sinks. A work-group is one warpgroup, so that several hide each other's waits. No
/// two add to one sum, so the bits repeat.
template <class T, int Panels, Sweep Kind>
struct BlockAttention : BlockAttentionProblem {
  static constexpr int max_registers =
      Kind == Sweep::forward ? (Panels > 1 ? 168 : 128) : (Panels > 1 ? 255 : 168);
  static constexpr int stages = Panels > 1 || Kind == Sweep::forward ? 2 : 3;
  static constexpr int owned = Kind == Sweep::forward ? 1 : Kind == Sweep::by_query ? 3 : 2;
  static constexpr int matrix_bytes = Panels * block * row_bytes;
  static constexpr int summary_bytes = Kind == Sweep::by_key ? sizeof(BlockSummary) : 0;
  static constexpr int summaries_offset = (owned + 2 * stages) * matrix_bytes;
  static constexpr int barriers_offset = summaries_offset + stages * summary_bytes;

  [[nodiscard]] Grid grid() const {
    return {.groups = std::int64_t{owners.value()} * blocks.value(),
            .group_size = 128,
            .local_bytes = barriers_offset + (stages + 1) * 8,
            .descriptors = matrices};
  }
};

}  // namespace syclone::gpu
