// Kernels for a SYCL device that is a CPU, as the host sees them. A CPU would run a group's
// work-items as masked lanes, so each group here is one work-item, which computes in vectors. All
// need float32.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/gpu/kernels.hpp"
#include "device/target.hpp"
#include "ops/kernels/product.hpp"

namespace syclone::gpu {

/// They fall back on those for any GPU.
extern const KernelSet direct_kernels;

inline constexpr int direct_lanes = 16;

/// Needs b as [batch, panel, k, column of the panel].
template <int Rows, int Panel>
struct DirectGemm {
  static constexpr int rows = Rows;
  static constexpr int panel = Panel;

  /// A work-item takes as many panels as stay in the L2 cache, and as many rows as leave each of
  /// the `cores` several such blocks.
  DirectGemm(const ProductProblem& p, const float* zeros, int cores) : problem(p), zeros(zeros) {
    constexpr std::int64_t cached_floats = 1 << 16;
    constexpr std::int64_t blocks_per_core = 6;
    const int panels = ceil_div(p.n, Panel);
    column_blocks = Divisor(ceil_div<std::int64_t>(
        panels, std::max<std::int64_t>(cached_floats / Panel / std::max(p.k(), 1), 1)));
    block_columns = ceil_div(panels, column_blocks.value()) * Panel;
    const std::int64_t cuts =
        ceil_div(blocks_per_core * cores, std::int64_t{p.batches} * column_blocks.value());
    block_rows = round_up(ceil_div(p.m, static_cast<int>(cuts)), Rows);
    row_blocks = Divisor(ceil_div(p.m, block_rows));
  }

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{problem.batches} * column_blocks.value() * row_blocks.value(), 1};
  }

  ProductProblem problem;
  const float* zeros;  ///< As many as `depth`, for the padding of a window.
  Divisor row_blocks;
  Divisor column_blocks;
  std::int32_t block_rows;
  std::int32_t block_columns;
};

/// Their sums fill three quarters of 16 registers of eight floats, and of 32 of sixteen.
using NarrowDirectGemm = DirectGemm<6, 16>;
using WideDirectGemm = DirectGemm<6, 64>;

/// Each lane has a query. Needs rows of whole runs of eight.
template <int Vectors>
struct DirectAttention {
  static constexpr int rows = Vectors * direct_lanes;
  static constexpr int keys = 64;  ///< Of a step.
  static constexpr int max_depth = 128;
  static constexpr int local_bytes = (2 * max_depth + keys) * rows * sizeof(float);

  AttentionProblem problem;
  RowTiles tiles{problem, rows, {}};

  [[nodiscard]] Grid grid() const { return {tiles.groups(problem), 1, local_bytes}; }
};

/// Needs rows of whole vectors.
struct DirectLayerNorm : NormalizeProblem {
  [[nodiscard]] Grid grid() const { return {rows, 1}; }
};

/// Needs channels in whole vectors. A work-item has a line of the result.
struct DirectMaxPool {
  StencilProblem problem;

  [[nodiscard]] Grid grid() const { return {problem.pixels / problem.window.x.output.value(), 1}; }
};

}  // namespace syclone::gpu
