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
