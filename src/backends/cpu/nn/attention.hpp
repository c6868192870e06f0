// Attention on the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "backends/cpu/products/gemm.hpp"
#include "ops/kernels/attention.hpp"

namespace syclone::cpu {

/// A task takes some rows through its split of the keys, a block at a time, and rescales what it
/// has summed whenever a row's maximum grows. The scores never leave the L1 cache. The rows are the
/// queries of all heads that share those keys, query by query.
struct Attention {
  static constexpr int max_depth = 512;
  static constexpr int max_task_rows = 384;
  /// With so few rows, packing the keys and values would cost more than it saves.
  static constexpr int max_streamed_rows = 8;

  Attention(const AttentionProblem& problem, int threads, const AttentionSplits& splits = {});

  [[nodiscard]] int rows() const { return problem.queries * problem.sharing; }
  [[nodiscard]] std::int64_t tasks() const {
    return std::int64_t{problem.batches / problem.sharing} * row_blocks * splits.count;
  }
  void run(std::int64_t task) const;

  AttentionProblem problem;
  AttentionSplits splits;
  std::int32_t row_blocks = 1;
};

/// The gradients of q, k and v. A task has whole heads, and makes their weights again for a block
/// of queries at a time.
struct AttentionGradient {
  static constexpr int block_queries = 64;
  static constexpr int turned_stride = block_queries + 16;
  static constexpr int parts = 7;

  [[nodiscard]] std::int64_t pitch() const { return round_up(problem.keys, panel_width()) + 16; }

  /// The parts of a task's memory: panels of k and of v for the scores, panels of k for the
  /// gradient of q, two blocks of scores, one of them transposed, and panels of q or the seed.
  [[nodiscard]] std::array<std::int64_t, parts> sizes() const {
    const std::int64_t depth =
        round_up(std::max(problem.depth, problem.value_depth), panel_width());
    const std::int64_t head = pitch() * depth;
    const std::int64_t scores = pitch() * block_queries;
    return {head, head, head, scores, scores, pitch() * turned_stride, depth * block_queries};
  }
  [[nodiscard]] std::int64_t task_floats() const {
    const auto all = sizes();
    return std::reduce(all.begin(), all.end());
  }
  [[nodiscard]] std::int64_t tasks() const { return std::min(problem.batches, 2 * threads); }
  void run(std::int64_t task) const;

  AttentionProblem problem;
  std::int32_t threads;
  AttentionProblem::Matrices seed{};
  std::array<AttentionProblem::Matrices, 3> results{};  ///< These are written.
  float* memory = nullptr;
};

}  // namespace syclone::cpu
