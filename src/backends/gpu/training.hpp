// The GPU kernels that gradients and recurrent layers need, as the host sees them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ops/kernels/cell.hpp"
#include "backends/gpu/kernels.hpp"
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
template <class T, bool TensorCores>
struct Outer {
  static constexpr int group_size = 128;
  static constexpr int side = 128;  ///< Of a work-group's tile.
  static constexpr int step_rows = TensorCores ? 64 : 16;
  static constexpr int stages = TensorCores ? 3 : 2;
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

/// What the gradient of a softmax needs to know of one query's row.
struct alignas(vector_bytes) RowSummary {
  float top;     ///< The greatest score.
  float factor;  ///< What turns a power into a weight. Zero if the row has no weights.
  float mean;    ///< Of the weights' gradients, by their weights.
};

/// Needs what `Attention` does. A work-group owns a block of queries, and gives their gradients and
/// summaries. In a second launch, `ByKey`, it owns a block of keys and values. No two groups add
/// to one sum, so the bits repeat.
template <class T, int Panels, bool ByKey>
struct AttentionGradient {
  AttentionGradientProblem problem;
  RowSummary* summaries;  ///< [batch, query]
  Divisor blocks{
      ceil_div(ByKey ? problem.forward.keys : problem.forward.queries, AttentionSchedule::block)};

  [[nodiscard]] Grid grid() const {
    constexpr int matrices = 6;  // Two that it owns, and two stages of the other two.
    return {std::int64_t{problem.forward.batches} * blocks.value(), AttentionSchedule::group_size,
            matrices * Panels * AttentionSchedule::block * row_bytes};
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

/// A cluster has eight sequences. Each of its work-groups has 32 units, holds their weights in
/// registers, and sends its part of each left factor to the local memory of all.
/// The weights are halves of the type `T`, as [sum][unit][passed value][unit] with padded units.
template <class T>
struct HopperRecur : RecurProblem {
  static constexpr int sequences = 8;
  static constexpr int group_units = 32;
  static constexpr int group_size = sequences * group_units;
  static constexpr int max_cluster = 16;
  static constexpr int sum_stride = group_units + 4;  // Spreads the sequences over the banks.
  static constexpr int sum_bytes = 4 * sequences * sum_stride * sizeof(float);

  [[nodiscard]] int cluster() const { return std::max(ceil_div(cell.units, group_units), 2); }

  /// Of one sequence's left factor. Two neighbours cover all banks.
  [[nodiscard]] int left_bytes() const { return ((passed() * cluster()) | 1) * group_units * 2; }
  [[nodiscard]] Grid grid() const {
    return {.groups = std::int64_t{ceil_div(cell.batch, sequences)} * cluster(),
            .group_size = group_size,
            .local_bytes = 2 * sequences * left_bytes() + sum_bytes + vector_bytes,
            .cluster_size = cluster()};
  }
};

}  // namespace syclone::gpu
