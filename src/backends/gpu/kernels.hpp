// The tuned GPU kernels other than products, as the host sees them. Their SYCL bodies are in
// kernels/. They compute in float, and read and write floats of 32 or 16 bits.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/memory.hpp"
#include "device/launch.hpp"
#include "ops/kernels/attention.hpp"
#include "ops/kernels/map.hpp"
#include "ops/kernels/reduce.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::gpu {

/// Work-items move elements in aligned runs of four.
inline constexpr int quad = 4;

/// What a device must allow a work-group, or else run the portable kernels alone.
inline constexpr int max_group_size = 256;
inline constexpr int min_local_bytes = 32 << 10;

/// Matrices lie in local memory in rows of this length.
inline constexpr int row_bytes = 128;

/// Runs a program of fusible functions. Each operand's innermost axis holds whole quads, and has
/// a stride of one, or for an input of zero. Bools are allowed too.
template <int Quads, int GroupSize = 128>
struct Map : MapProblem {
  static constexpr int group_size = GroupSize;
  static constexpr int group_elements = group_size * Quads * quad;

  [[nodiscard]] Grid grid() const {
    return {ceil_div<std::int64_t>(count, group_elements), group_size,
            program.slots * group_elements * static_cast<int>(sizeof(float))};
  }
};

/// More quads for each work-item raise the throughput, and fewer cut the latency.
using ShortMap = Map<2>;
using LongMap = Map<4>;

/// A CPU would run a group's work-items as masked lanes, eight times slower than one by one.
using LoneMap = Map<4, 1>;

inline constexpr int stencil_group_size = 128;

/// `Width` is 1 or `quad`, and divides the number of channels. Needs weights in fp32.
template <int Width>
struct Stencil : StencilProblem {
  [[nodiscard]] Grid grid() const {
    return {ceil_div(std::int64_t{pixels} * channels.value() / Width, stencil_group_size),
            stencil_group_size};
  }
};

/// A `Stencil` of weights over an image of `Stored`, with `Taps` along its lines. A work-item
/// computes `Pixels` pixels of a line that lie a dilation apart, and so share their inputs. With
/// one pixel, any stride will do.
template <class Stored, int Taps, int Stride, int Pixels>
struct Depthwise {
  /// So many lines of the window, whose height it must divide, are loaded at once.
  static constexpr int lines = Pixels == 1 || (Taps == 3 && Pixels < 8) ? Taps : 1;

  StencilProblem problem;
  Divisor quads{problem.channels.value() / quad};
  Divisor phases{problem.window.x.dilation};
  Divisor phase_runs{ceil_div(problem.window.x.output.value(), phases.value() * Pixels)};

  [[nodiscard]] std::int64_t items() const {
    return std::int64_t{problem.pixels} / problem.window.x.output.value() * phase_runs.value() *
           phases.value() * quads.value();
  }
  [[nodiscard]] Grid grid() const {
    return {ceil_div<std::int64_t>(items(), stencil_group_size), stencil_group_size};
  }
};

/// The maximum of `Taps` x `Taps` adjacent pixels, of which one at least lies in the image.
/// A work-item computes one vector of the input's channels.
template <int Taps>
struct MaxPool {
  StencilProblem problem;
  Divisor vectors;

  [[nodiscard]] Grid grid() const {
    return {ceil_div(std::int64_t{problem.pixels} * vectors.value(), stencil_group_size),
            stencil_group_size};
  }
};

/// A row is the work of one sub-group, or of a whole work-group if it is long.
struct RowSchedule {
  static constexpr int group_size = 128;
  static constexpr int long_row = 2048;

  static constexpr Grid grid(std::int64_t rows, std::int32_t columns) {
    constexpr int likely_sub_groups = group_size / 32;  // Any other number is right too.
    // Teams then take several rows each. HIP allows a launch under 2^32 work-items.
    constexpr std::int64_t max_groups = 1 << 23;
    return {std::min(columns >= long_row ? rows : ceil_div(rows, likely_sub_groups), max_groups),
            group_size, group_size * sizeof(float)};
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

/// Needs whole quads along `inner`. A work-group reduces a strip of them, with `slices` work-items
/// for each.
struct ReduceColumns : ReduceProblem {
  static constexpr int strip_quads = 8;
  static constexpr int slices = 16;

  [[nodiscard]] int strips() const { return ceil_div(inner, strip_quads * quad); }
  [[nodiscard]] Grid grid() const {
    return {std::int64_t{outer} * strips(), strip_quads * slices,
            strip_quads * slices * quad * sizeof(float)};
  }
};

/// `Width` is 1 or 8, and divides the length of a row.
template <int Width>
struct RmsNorm : RmsNormProblem {
  [[nodiscard]] Grid grid() const { return RowSchedule::grid(rows, columns); }
};

/// The rows of attention are the queries of all heads that share their keys, query by query. A
/// work-group has a tile of them, and a split of the keys.
struct RowTiles {
  RowTiles(const AttentionProblem& p, int tile_rows, const AttentionSplits& splits)
      : sharing(p.sharing),
        tiles(ceil_div(p.queries * p.sharing, tile_rows)),
        split_count(splits.count),
        splits(splits) {}

  [[nodiscard]] std::int64_t groups(const AttentionProblem& p) const {
    return std::int64_t{p.batches / p.sharing} * tiles.value() * splits.count;
  }

  Divisor sharing;
  Divisor tiles;
  Divisor split_count;
  AttentionSplits splits;
};

/// Attention without matrix units. Needs q, k and v in aligned rows of whole parts, of any float
/// type. A bias and a mask are float32.
template <int Rows>
struct AttendRows {
  static constexpr int group_size = 128;  ///< And keys of a round.
  static constexpr int max_depth = 256;
  static constexpr int part_width = 2 * quad;  ///< Of a row, for one work-item.
  static constexpr int max_registers = 128;

  AttentionProblem problem;
  RowTiles tiles;

  [[nodiscard]] Grid grid() const {
    return {tiles.groups(problem), group_size,
            (group_size * (1 + Rows + part_width) + Rows * max_depth) * sizeof(float)};
  }
};

}  // namespace syclone::gpu
