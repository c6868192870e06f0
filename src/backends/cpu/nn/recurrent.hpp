#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/products/gemm.hpp"
#include "ops/kernels/cell.hpp"

namespace syclone::cpu {

/// One phase of one step, in floats and with the common functions. A task multiplies some sequences
/// by the weights of a block of units, and runs the cell while the sums are in the L1 cache. A
/// thread has the same blocks at every step, so their weights stay in its own cache.
struct Recur {
  static constexpr int block_units = 64;
  static constexpr int max_block_rows = 96;

  [[nodiscard]] std::int32_t unit_blocks() const { return ceil_div(units, block_units); }
  [[nodiscard]] std::int32_t row_blocks() const {
    const int spare_threads = std::min(threads / unit_blocks(), problem.batch / tile_rows);
    return std::max(ceil_div(problem.batch, max_block_rows), spare_threads);
  }
  [[nodiscard]] std::int64_t tasks() const { return std::int64_t{unit_blocks()} * row_blocks(); }
  void run(std::int64_t task) const;

  CellProblem problem;
  Phase phase;
  std::int32_t step;
  const float* left;  ///< [sequence][k]
  std::int32_t left_stride;
  const float* weights;  ///< [sum][panel][k][unit]
  std::int32_t units;
  std::int32_t depth;
  std::int32_t threads;
};

}  // namespace syclone::cpu
