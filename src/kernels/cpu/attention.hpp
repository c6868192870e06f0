// Attention on the CPU.
#pragma once

#include <cstdint>

#include "kernels/attention.hpp"
#include "kernels/cpu/gemm.hpp"

namespace syclone::cpu {

/// A task takes some queries of one head through the keys, a block at a time, and rescales what it
/// has summed whenever a row's maximum grows. The scores never leave the L1 cache.
struct Attention {
  static constexpr int max_depth = 512;
  static constexpr int max_task_queries = 384;

  Attention(const AttentionProblem& problem, int threads);
  [[nodiscard]] std::int64_t tasks() const { return std::int64_t{problem.batches} * query_blocks; }
  void run(std::int64_t task) const;

  AttentionProblem problem;
  std::int32_t query_blocks = 1;
};

}  // namespace syclone::cpu
