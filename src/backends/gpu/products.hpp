// The GPU kernels of matrix products and convolutions, as the host sees them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/gpu/kernels.hpp"
#include "backends/nvidia/tensor_map.hpp"
#include "ops/kernels/product.hpp"

namespace syclone::gpu {

/// The part of c that a work-group computes, and how many steps of k it keeps in flight.
template <int Rows, int Columns, int Stages, bool TensorCores>
struct Tile {
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int stages = Stages;
  static constexpr bool tensor_cores = TensorCores;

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
/// Tensor cores round floats to tf32.
template <class T, class TileShape, bool Windowed>
struct Gemm {
  static constexpr bool awaits_inputs_itself = true;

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
  static constexpr int max_registers = 64;  ///< Unless told, ptxas saves some by loading late.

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

/// How a `HopperGemm` divides its work, and its local memory: first the stages of a, then those of
/// b, each multiplying warp's slabs, and the stages' barriers.
struct HopperSchedule {
  static constexpr int warp_size = 32;
  static constexpr int warpgroup_size = 4 * warp_size;

  static constexpr int band_rows = 64;  ///< Of one wgmma.
  static constexpr int slab_rows = 16;  ///< A warp's part of a band.
  static constexpr int slab_bytes = slab_rows * row_bytes;
  static constexpr int stage_barrier_bytes = 16;

  std::int32_t rows = 0;  ///< Of a tile.
  std::int32_t columns = 0;
  std::int32_t warpgroups = 1;
  bool in_turns = false;    ///< The two warpgroups take whole tiles, and not halves of each.
  std::int32_t splits = 1;  ///< Groups that each take part of one tile's k. Needs a cluster a tile.
  bool keeps_b = false;     ///< A group's tiles have one b, which is loaded once and whole.
  Divisor stages;
  std::int32_t slabs = 0;     ///< In which a warp's results wait to be stored.
  bool stores_boxes = false;  ///< Else the rows of c are not aligned, and it has no map.

  std::int32_t clusters = 0;
  std::int32_t tiles = 0;

  /// Tiles go column by column through a stripe of rows, so that those in flight share operands.
  Divisor batch_tiles;
  Divisor stripe_tiles;
  Divisor stripe_height;
  Divisor last_height;
  std::int32_t last_stripe = 0;

  Divisor tap_steps;  ///< A step is 128 bytes of one tap.
  std::int32_t steps = 0;
  std::int32_t residual_steps = 0;  ///< A step is 128 bytes of each row.

  [[nodiscard]] int warps() const { return warpgroups * warpgroup_size / warp_size; }
  [[nodiscard]] int b_offset() const { return stages.value() * rows * row_bytes; }
  [[nodiscard]] int slabs_offset() const {
    return b_offset() + (keeps_b ? steps : stages.value()) * columns * row_bytes;
  }
  [[nodiscard]] int barriers_offset() const {
    return slabs_offset() + warps() * slabs * slab_bytes;
  }
};

struct HopperProduct {
  TensorMap a;
  TensorMap b;
  TensorMap c;
  TensorMap residual;
  ProductProblem problem;
  HopperSchedule schedule;
};

/// A product on TMA and wgmma, of halves or of floats as tf32. A warpgroup holds `Bands` bands of
/// `Columns` sums.
template <int Bands, int Columns>
struct HopperGemm : HopperProduct {
  static constexpr bool awaits_inputs_itself = true;

  /// The most with which two work-groups fit a multiprocessor, or else one.
  static constexpr int max_registers = Bands * Columns <= 128 ? 96 : 168;

  [[nodiscard]] Grid grid() const {
    return {.groups = std::int64_t{schedule.clusters} * schedule.splits,
            .group_size = (schedule.warps() + 1) * HopperSchedule::warp_size,
            .local_bytes = schedule.barriers_offset() +
                           schedule.stages.value() * HopperSchedule::stage_barrier_bytes,
            .cluster_size = schedule.splits,
            .tensor_maps = 4};
  }
};

using hopper_gemms = KernelList<HopperGemm<1, 64>, HopperGemm<1, 128>, HopperGemm<1, 192>,
                                HopperGemm<1, 256>, HopperGemm<2, 64>, HopperGemm<2, 128>>;

}  // namespace syclone::gpu
