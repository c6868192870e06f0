// The GPU kernels of matrix products and convolutions, as the host sees them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/gpu/kernels.hpp"
#include "ops/kernels/product.hpp"

namespace syclone::gpu {

/// The part of c that a work-group computes, and how many steps of k it keeps in flight.
template <int Rows, int Columns, int Stages, bool OnMatrixUnit>
struct Tile {
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int stages = Stages;
  static constexpr bool on_matrix_unit = OnMatrixUnit;

  static constexpr int sum_stride = Columns + 8;  ///< Keeps the rows of sums in different banks.
  static constexpr int sum_bytes = Rows * sum_stride * sizeof(float);
  static constexpr int stage_bytes = (Rows + Columns) * row_bytes;
  static constexpr int local_bytes = std::max(Stages * stage_bytes, sum_bytes);
};

using FmaTile = Tile<64, 64, 2, false>;
using LargeFmaTile = Tile<128, 128, 2, false>;
using TallFmaTile = Tile<128, 64, 2, false>;
using SmallTile = Tile<64, 64, 4, true>;
using TallTile = Tile<128, 64, 3, true>;
using LargeTile = Tile<128, 128, 3, true>;

/// What all tiles share. Each step of k brings 128 bytes of every row into local memory.
struct GemmSchedule {
  static constexpr int group_size = 128;

  /// A window's padding is described to the kernel by one bit per tap of each padded axis.
  static constexpr int max_mask_bits = 31;
  static constexpr int mask_bits(const Window::Axis& axis) {
    return axis.pad_before > 0 || axis.pad_after > 0 ? axis.kernel.value() : 0;
  }

  Divisor column_tiles;
  Divisor row_tiles;
  Divisor splits;  ///< Of k. Above one, c holds that many partial results for `SumSplits`.
  Divisor depth;
  std::int32_t steps_per_split = 0;
};

/// Needs factors of type `T` whose rows are aligned to whole vectors, and so is `depth`.
/// A matrix unit rounds floats to tf32.
template <class T, class TileShape, bool Windowed>
struct Gemm {
  static constexpr bool awaits_inputs_itself = true;
  static constexpr bool starts_late = true;

  ProductProblem problem;
  GemmSchedule schedule;

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{problem.batches} * schedule.splits.value() * schedule.row_tiles.value() *
                schedule.column_tiles.value(),
            GemmSchedule::group_size,
            std::max(std::min(TileShape::stages, schedule.steps_per_split) * TileShape::stage_bytes,
                     TileShape::sum_bytes)};
  }
};

/// Adds partial results in a fixed order, and applies the epilogue.
struct SumSplits {
  static constexpr int group_size = 128;

  const float* partial;
  Sink output;
  Epilogue epilogue;
  Divisor row_length;
  std::int32_t size;
  std::int32_t splits;

  [[nodiscard]] Grid grid() const { return {ceil_div(size, group_size), group_size}; }
};

/// For very few rows and no window: each element of c is a dot product, which `RowSchedule` shares
/// out. Needs factors as `Gemm` does.
struct Gemv {
  static constexpr int max_registers = 64;  ///< Unless told, compilers save some by loading late.

  ProductProblem problem;
  Divisor rows;
  Divisor columns;

  [[nodiscard]] std::uint32_t size() const { return problem.batches * problem.m * problem.n; }
  [[nodiscard]] Grid grid() const { return RowSchedule::grid(size(), problem.depth); }
};

/// Needs floats throughout, and b as [batch, panel, k, column of the panel].
struct DirectGemm {
  static constexpr int rows = 6;
  static constexpr int panel = 16;

  ProductProblem problem;
  const float* zeros;  ///< As many as `depth`, for the padding of a window.
  Divisor row_tiles;
  Divisor panels;

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{problem.batches} * panels.value() * row_tiles.value(), 1};
  }
};

}  // namespace syclone::gpu
