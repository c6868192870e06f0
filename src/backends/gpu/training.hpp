// The GPU kernels that gradients and recurrent layers need, as the host sees them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/gpu/kernels.hpp"
#include "ops/kernels/cell.hpp"
#include "ops/kernels/outer.hpp"

namespace syclone::gpu {

/// `Width` is 1 or `quad`, and divides the length of a row.
template <int Width>
struct NormalizeGradient : NormalizeGradientProblem {
  [[nodiscard]] Grid grid() const { return RowSchedule::grid(forward.rows, forward.columns); }
};

/// Needs whole quads along `inner`. A work-group sums one part of a strip of them.
struct PartialSums : PartialSumProblem {
  static constexpr int group_size = 256;
  static constexpr int in_flight = 8;  ///< Rows that a work-item loads at once.

  static int strip_quads(std::int32_t inner) {
    return static_cast<int>(std::min(std::bit_ceil(static_cast<unsigned>(inner / quad)), 32U));
  }
  [[nodiscard]] int strips() const { return ceil_div(inner, strip_quads(inner) * quad); }
  [[nodiscard]] Grid grid() const {
    return {std::int64_t{outer} * parts() * strips(), group_size,
            2 * group_size * quad * sizeof(float)};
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

/// All steps of a pass through a cell that has one phase and the common functions.
struct RecurProblem {
  CellProblem cell;
  Phase phase;
  const void* weights;  ///< Of the type `cell.stored`.

  /// How many values each unit gives to the left factor.
  [[nodiscard]] int passed() const { return is_backward(phase) ? cell.rule.gates() : 1; }
  [[nodiscard]] int steps() const { return cell.steps + (is_backward(phase) ? 1 : 0); }
};

/// A work-group has one sequence, and a work-item one unit. The weights are [k][sum][unit], and few
/// enough to stay in the cache.
struct Recur : RecurProblem {
  static constexpr int max_weight_bytes = 256 << 10;

  [[nodiscard]] Grid grid() const {
    return {cell.batch, round_up(cell.units, 32),
            2 * passed() * cell.units * static_cast<int>(sizeof(float))};
  }
};

}  // namespace syclone::gpu
