// The products whose tiles cp.async feeds, as the host sees them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/gpu/products.hpp"
#include "ops/kernels/outer.hpp"

namespace syclone::gpu {

inline constexpr int tile_group_size = 128;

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

/// Needs factors of type `T` whose rows are aligned to whole vectors, and so is `depth`.
/// A matrix unit rounds floats to tf32.
template <class T, class TileShape, bool Windowed>
struct Gemm {
  static constexpr bool awaits_inputs_itself = true;
  static constexpr bool starts_late = true;

  ProductProblem problem;
  GemmSchedule schedule;

  [[nodiscard]] Grid grid() const {
    return {schedule.groups(problem), tile_group_size,
            std::max(std::min(TileShape::stages, schedule.steps_per_split) * TileShape::stage_bytes,
                     TileShape::sum_bytes)};
  }
};

/// Needs factors of type `T` in aligned rows, and `n` and the splits to be whole vectors and steps.
/// A step's rows lie in local memory as they do in the factors, in panels of 128 bytes.
template <class T, bool MatrixUnit>
struct Outer {
  static constexpr int group_size = 128;
  static constexpr int side = 128;  ///< Of a work-group's tile.
  static constexpr int step_rows = MatrixUnit ? 64 : 16;
  static constexpr int stages = MatrixUnit ? 3 : 2;
  static constexpr int factor_bytes = step_rows * side * sizeof(T);

  OuterProblem problem;
  Divisor column_tiles{ceil_div(problem.columns(), side)};
  Divisor row_tiles{ceil_div(problem.m, side)};
  Divisor batches{problem.batches};
  Divisor channels{problem.n};

  [[nodiscard]] std::int64_t tiles() const {
    return std::int64_t{problem.batches} * row_tiles.value() * column_tiles.value();
  }
  [[nodiscard]] Grid grid() const {
    return {tiles() * problem.splits(), group_size, stages * 2 * factor_bytes};
  }
};

}  // namespace syclone::gpu
