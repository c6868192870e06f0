// Attention and its gradient on tensor cores, as the host sees them.
#pragma once

#include <cstdint>

#include "backends/gpu/kernels.hpp"

namespace syclone::gpu {

struct AttentionSchedule {
  static constexpr int group_size = 128;
  static constexpr int block = 64;        ///< Queries of a work-group, and keys of a step.
  static constexpr int panel_width = 64;  ///< Elements in 128 bytes.
  static constexpr int max_depth = 2 * panel_width;
};

/// What a bias or a mask does to a block of queries, with a bit for each span of keys. Attention
/// skips the spans that are not needed, and reads the bias or mask only for those that are altered.
struct BlockMask {
  static constexpr int spans = 64;

  /// A score as low as `hidden` gets a weight of zero if its row has one above `visible`.
  static constexpr float hidden = -1e30F;
  static constexpr float visible = -1e20F;

  /// The base-2 logarithm of a span's length, which is whole blocks.
  static constexpr int span_shift(int keys) {
    int shift = 0;
    while ((1 << shift) < AttentionSchedule::block || (keys - 1) >> shift >= spans) ++shift;
    return shift;
  }

  std::uint64_t needed;   ///< Some key of the span has weight.
  std::uint64_t altered;  ///< Some score of it is changed.
};

/// Makes a `BlockMask` for each batch and block of queries, of float32 `values`.
struct FindBlockMask {
  static constexpr int row_threads = 4;

  AttentionProblem::Matrices values;
  BlockMask* block_masks;
  bool is_mask;
  float filler;
  std::int32_t batches;
  std::int32_t queries;
  std::int32_t keys;
  Divisor query_blocks;

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{batches} * query_blocks.value(), row_threads * AttentionSchedule::block,
            AttentionSchedule::block * sizeof(BlockMask)};
  }
};

/// Needs q, k and v of type `T` in aligned rows of whole vectors, which fit
/// `Panels` panels. A bias and a mask are float32.
template <class T, int Panels>
struct Attention {
  static constexpr int max_registers = Panels == 1 ? 128 : 168;

  AttentionProblem problem;
  Divisor query_blocks;
  const BlockMask* block_masks;  ///< Or null.
  Indexer block_mask_at;         ///< For each batch and block of queries.

  [[nodiscard]] Grid grid() const {
    constexpr int blocks = 5;  // Of queries, and two each of keys and values.
    return {std::int64_t{problem.batches} * query_blocks.value(), AttentionSchedule::group_size,
            blocks * Panels * AttentionSchedule::block * row_bytes};
  }
};

/// What the gradient of a softmax needs to know of one query's row.
struct alignas(vector_bytes) RowSummary {
  float top;     ///< The greatest score.
  float factor;  ///< What turns a power into a weight. Zero if the row has no weights.
  float mean;    ///< Of the weights' gradients, by their weights.
};

/// Needs what `Attention` does. A work-group owns a block of queries, and gives their gradients and
/// summaries. In a second launch, `ByKey`, it owns a block of keys and values for all `heads`
/// that share those. No two groups add to one sum, so the bits repeat.
template <class T, int Panels, bool ByKey>
struct AttentionGradient {
  static constexpr int max_registers = Panels > 1 ? 255 : 168;

  AttentionGradientProblem problem;
  AttentionProblem::Matrices result;  ///< Of the forward pass.
  RowSummary* summaries;              ///< [batch, query]
  std::int32_t heads = 1;
  Divisor owners{problem.forward.batches / heads};

  [[nodiscard]] int blocks() const {
    return ceil_div(ByKey ? problem.forward.keys : problem.forward.queries,
                    AttentionSchedule::block);
  }
  [[nodiscard]] Grid grid() const {
    constexpr int matrices = 6;  // Two that it owns, and two stages of the other two.
    constexpr int row = matrices * Panels * row_bytes + (ByKey ? 2 * sizeof(RowSummary) : 0);
    return {std::int64_t{owners.value()} * blocks(), AttentionSchedule::group_size,
            row * AttentionSchedule::block};
  }
};

}  // namespace syclone::gpu
