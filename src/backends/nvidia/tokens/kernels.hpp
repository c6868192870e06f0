// The kernels of a token's step on tensor cores, as the host sees them.
#pragma once

#include "backends/gpu/generation.hpp"
#include "ops/attention/portable/heads.hpp"

namespace syclone::gpu {

/// How `FewRows` shares a product out. A warp has a tile of sixteen rows of the weights, for a
/// stretch of k. Adjacent warps of a work-group share a tile, and several work-groups may too.
struct FewRowsSchedule {
  static constexpr int warps = 8;
  static constexpr int max_rows = 16;  ///< Of x, in one work-group.
  static constexpr int step_depth = 128;

  [[nodiscard]] int tiles() const { return warps >> sharing_shift; }
  [[nodiscard]] int group_depth() const { return warp_depth << sharing_shift; }
  /// In local memory, two rows of x lie in different banks.
  [[nodiscard]] int x_stride() const { return group_depth() + 32; }
  [[nodiscard]] std::int64_t groups() const {
    return std::int64_t{column_groups} * row_groups.value() * parts.value();
  }

  std::int32_t sharing_shift = 0;  ///< The logarithm of the warps that share a tile.
  std::int32_t warp_depth = 0;     ///< Whole steps.
  Divisor parts;                   ///< The work-groups that share a tile.
  Divisor row_groups;
  std::int32_t column_groups = 0;
};

struct FewRowsProblem {
  /// Without choices. Its rows of x, and of weights in floats, lie these strides apart.
  ProjectionProblem projection;
  std::int32_t x_stride = 0;
  std::int32_t weight_stride = 0;  ///< In bytes.
  std::int32_t output_stride = 0;  ///< And of the residual.
  float scale = 1;
  Activation activation;
  const float* norm_scale = nullptr;  ///< Needs k to be one part.
  float epsilon = 0;
  bool has_fixed_weights = false;  ///< They can be loaded while the kernel before this one runs.
  FewRowsSchedule schedule;
  /// With several parts: each work-group's sums, and a counter for those that share their tiles.
  float* partial_sums = nullptr;
  std::int32_t* arrivals = nullptr;
};

/// A product of few rows, which runs at the speed of reading its weights. Those are of type `T`, or
/// have `Bits` bits, scales of that type and blocks of a multiple of 32. A work-group has `Groups`
/// times eight rows of x, which is of that type or float32.
template <class T, int Bits, int Groups>
struct FewRows {
  static constexpr bool awaits_inputs_itself = true;
  static constexpr int max_registers = 128;
  static constexpr int rows = 8 * Groups;
  static constexpr int sum_stride = 20;
  static constexpr int sum_bytes = FewRowsSchedule::warps * rows * sum_stride * sizeof(float);

  FewRowsProblem problem;

  [[nodiscard]] Grid grid() const {
    const ProjectionProblem& p = problem.projection;
    const int x_bytes = std::min(p.m, rows) * problem.schedule.x_stride() * 2;
    return {problem.schedule.groups(), FewRowsSchedule::warps * 32,
            sum_bytes + x_bytes + (problem.norm_scale != nullptr ? p.k * 4 : 0)};
  }
};

/// Attention for tiles of eight rows. Needs q, k and v of type `T` in aligned rows of whole
/// vectors, which fit `Panels` times 64 elements. A bias and a mask are float32.
template <class T, int Panels>
struct DecodeAttention {
  static constexpr int rows = 8;
  static constexpr int warps = Panels == 4 ? 4 : 8;
  static constexpr int warp_keys = Panels == 1 ? 32 : 16;
  static constexpr int round_keys = warps * warp_keys;
  static constexpr int depth = 64 * Panels;
  static constexpr int q_stride = depth + 32;
  static constexpr int part_stride = depth + AttentionSplits::extra;
  static constexpr int max_registers = Panels == 4 ? 255 : Panels == 2 ? 160 : 128;

  AttentionProblem problem;
  RowTiles tiles;
  std::int32_t* arrivals;  ///< One for each tile, if there are splits.
  bool places_heads;       ///< It does that itself, for one token, and has no other q.
  HeadsProblem heads;

  [[nodiscard]] Grid grid() const {
    return {tiles.groups(problem), warps * 32, rows * (q_stride * 2 + warps * part_stride * 4)};
  }
};

}  // namespace syclone::gpu
