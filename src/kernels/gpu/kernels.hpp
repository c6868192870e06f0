// The tuned GPU kernels, as the host sees them. Their SYCL bodies are in this folder's sources.
// They compute in float, and read and write floats of 32 or 16 bits.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/launch.hpp"
#include "core/memory.hpp"
#include "kernels/attention.hpp"
#include "kernels/map.hpp"
#include "kernels/product.hpp"
#include "kernels/reduce.hpp"
#include "kernels/window.hpp"

namespace syclone::gpu {

/// Work-items move elements in aligned runs of four.
inline constexpr int quad = 4;

/// Runs a program of fusible functions. Each operand's innermost axis holds whole quads, and has
/// a stride of one, or for an input of zero. Bools are allowed too.
template <int Quads>
struct Map : MapProblem {
  static constexpr int group_size = 128;
  static constexpr int group_elements = group_size * Quads * quad;

  [[nodiscard]] Grid grid() const {
    return {ceil_div<std::int64_t>(count, group_elements), group_size,
            program.slots * group_elements * static_cast<int>(sizeof(float))};
  }
};

/// More quads for each work-item raise the throughput, and fewer cut the latency.
using ShortMap = Map<2>;
using LongMap = Map<4>;

/// Needs whole quads of channels, and weights in fp32.
struct Stencil : StencilProblem {
  static constexpr int group_size = 128;

  [[nodiscard]] Grid grid() const {
    return {ceil_div(std::int64_t{pixels} * channels.value() / quad, group_size), group_size};
  }
};

/// A `Stencil` of weights over 3 x 3 adjacent pixels. A work-item computes
/// several pixels of a line, which share their inputs and weights.
template <int Stride>
struct Depthwise {
  static constexpr int taps = 3;
  static constexpr int pixels = 4;

  StencilProblem problem;
  Divisor line_runs;
  Divisor quads;
  std::uint32_t items;

  [[nodiscard]] Grid grid() const {
    return {ceil_div<std::int64_t>(items, Stencil::group_size), Stencil::group_size};
  }
};

/// A row is the work of one sub-group, or of a whole work-group if it is long.
struct RowSchedule {
  static constexpr int group_size = 128;
  static constexpr int long_row = 2048;

  static constexpr Grid grid(std::int64_t rows, std::int32_t columns) {
    constexpr int likely_sub_groups = group_size / 32;  // Any other number is right too.
    return {columns >= long_row ? rows : ceil_div(rows, likely_sub_groups), group_size,
            group_size * sizeof(float)};
  }
};

/// `Width` is 1 or `quad`, and divides the length of a row.
/// A layer norm has a kernel of its own, as it needs many more registers.
template <int Width, bool IsLayerNorm>
struct Normalize : NormalizeProblem {
  [[nodiscard]] Grid grid() const { return RowSchedule::grid(rows, columns); }
};

/// Needs `inner` to be one.
struct ReduceRows : ReduceProblem {
  [[nodiscard]] Grid grid() const { return RowSchedule::grid(outer, length); }
};

/// The part of c that a work-group computes, and how many steps of k it keeps in flight.
template <int Rows, int Columns, int Stages, bool TensorCores>
struct Tile {
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int stages = Stages;
  static constexpr bool tensor_cores = TensorCores;
};

using FmaTile = Tile<64, 64, 2, false>;
using SmallTile = Tile<64, 64, 4, true>;
using TallTile = Tile<128, 64, 3, true>;
using LargeTile = Tile<128, 128, 3, true>;

/// What all tiles share. Each step of k brings 128 bytes of every row into local memory.
struct GemmSchedule {
  static constexpr int group_size = 128;
  static constexpr int step_bytes = 128;
  static constexpr int sum_padding = 8;  ///< Keeps the rows of sums in different banks.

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
template <class T, class TileShape, bool Windowed>
struct Gemm {
  static constexpr bool awaits_inputs_itself = true;

  ProductProblem problem;
  GemmSchedule schedule;

  [[nodiscard]] Grid grid() const {
    constexpr int stage_bytes = (TileShape::rows + TileShape::columns) * GemmSchedule::step_bytes;
    constexpr int sum_bytes =
        TileShape::rows * (TileShape::columns + GemmSchedule::sum_padding) * sizeof(float);
    return {
        std::int64_t{problem.batches} * schedule.splits.value() * schedule.row_tiles.value() *
            schedule.column_tiles.value(),
        GemmSchedule::group_size,
        std::max(std::min(TileShape::stages, schedule.steps_per_split) * stage_bytes, sum_bytes)};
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

struct AttentionSchedule {
  static constexpr int group_size = 128;
  static constexpr int block = 64;        ///< Queries of a work-group, and keys of a step.
  static constexpr int panel_width = 64;  ///< Elements in 128 bytes.
  static constexpr int max_depth = 2 * panel_width;
};

/// Needs tensor cores, and q, k and v of type `T` in aligned rows of whole vectors, which fit
/// `Panels` panels. A bias and a mask are float32.
template <class T, int Panels>
struct Attention {
  AttentionProblem problem;
  Divisor query_blocks;

  [[nodiscard]] Grid grid() const {
    constexpr int stage_bytes = 2 * Panels * AttentionSchedule::block * GemmSchedule::step_bytes;
    return {std::int64_t{problem.batches} * query_blocks.value(), AttentionSchedule::group_size,
            2 * stage_bytes};
  }
};

}  // namespace syclone::gpu
