// Hopper's kernel for matrix products and convolutions, as the host sees it.
#pragma once

#include <cstdint>

#include "backends/nvidia/tensor_map.hpp"
#include "backends/nvidia/tiles.hpp"

namespace syclone::gpu {

/// Which factors of halves are read across: their rows are those of k, as in a backward pass.
enum class Across : std::uint8_t { neither, b, both };

/// What a product in training does with one more matrix of halves, in the shape of c.
enum class Companion : std::uint8_t {
  none,
  gelu,        ///< GELU is applied to the results, and it gets the slopes.
  relu_slope,  ///< The results become zero where it is.
  kept_slope,  ///< They are multiplied by it.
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
  static constexpr int gated_columns = 128;  ///< With a gate, a tile's columns are a multiple.

  std::int32_t rows = 0;  ///< Of a tile.
  std::int32_t columns = 0;
  std::int32_t warpgroups = 1;
  bool in_turns = false;    ///< The two warpgroups take whole tiles, and not halves of each.
  std::int32_t splits = 1;  ///< Groups that each take part of one tile's k. Needs a cluster a tile.
  bool keeps_b = false;     ///< A group's tiles have one b, which is loaded once and whole.
  Divisor stages;
  std::int32_t slabs = 0;     ///< In which a warp's results wait to be stored.
  bool stores_boxes = false;  ///< Else the rows of c are not aligned, and it has no map.
  Activation::Kind gate = Activation::Kind::none;  ///< See `ProductTraits`. Needs `stores_boxes`.
  Across across = Across::neither;                 ///< With both, the batches are parts of k.
  Companion companion = Companion::none;
  bool in_pairs = false;  ///< Two groups with tiles above each other each load half of b for both.
  bool has_adapter = false;  ///< The last step is of two other factors. Excludes splits.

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
  std::int32_t residual_steps = 0;    ///< A step is 128 bytes of each row.
  std::int32_t slope_steps = 0;       ///< The last of those, which are the companion's.
  std::int32_t step_depth = 0;        ///< The elements in a step of the factors,
  std::int32_t residual_columns = 0;  ///< and in one of the residual.

  [[nodiscard]] int warps() const { return warpgroups * warpgroup_size / warp_size; }
  [[nodiscard]] int b_offset() const { return stages.value() * rows * row_bytes; }
  [[nodiscard]] int slabs_offset() const {
    return b_offset() + (keeps_b ? steps : stages.value()) * columns * row_bytes;
  }
  [[nodiscard]] int barriers_offset() const {
    return slabs_offset() + warps() * slabs * slab_bytes;
  }
};

/// Rounds steps of a scale with the instruction that saturates at 0 and 255. Adding an odd number
/// first would send ties the wrong way, so for such a zero point the codes count down from 255.
struct ByteRounding {
  ByteRounding() = default;
  /// Steps lie between `least` and `most`, and `zero_point` brings those within a uint8.
  ByteRounding(float least, float most, std::int32_t zero_point)
      : sign(zero_point % 2 == 0 ? 1 : -1),
        base(static_cast<float>(sign > 0 ? zero_point : 255 - zero_point)),
        lowest(base + (sign > 0 ? least : -most)),
        highest(base + (sign > 0 ? most : -least)) {}

  /// What is rounded is `sign * steps + base`, between `lowest` and `highest`.
  float sign = 1;
  float base = 0;
  float lowest = 0;
  float highest = 255;
};

/// What a product of 8-bit factors needs beside them. Vectors have an element for each column.
struct ByteProduct {
  const float* scales = nullptr;  ///< Turn sums into floats for the epilogue. Without, c is int32.
  const std::int32_t* column_sums =
      nullptr;  ///< Of b, unless the zero point of a is known to be 0.
  Source a_zero_point;
  float c_scale = 1;  ///< If c holds float8, the results are multiplied by it.

  /// If c holds 8-bit integers, `own` takes the place of the activation. With a residual, `sum` is
  /// of those bytes and the residual's as uint8, and gives what `last` rounds.
  ByteRounding own{};
  ByteRounding last{};
  QuantizedSum sum{};
};

struct HopperProduct {
  TensorMap a;
  TensorMap b;
  TensorMap c;
  TensorMap residual;
  TensorMap companion;
  TensorMap adapter_a;
  TensorMap adapter_b;
  ProductProblem problem;
  HopperSchedule schedule;
  ByteProduct bytes;

  /// If b is an image that is read across: its windows, and how many columns each tap has.
  Window b_window;
  Divisor tap_columns;
};

/// A product on TMA and wgmma, of halves or of floats as tf32, or else `OfBytes`. A warpgroup holds
/// `Bands` bands of `Columns` sums. Only one `ForTraining` reads across, or has a companion or an
/// adapter.
template <int Bands, int Columns, bool OfBytes = false, bool ForTraining = false>
struct HopperGemm : HopperProduct {
  static constexpr bool awaits_inputs_itself = true;

  /// The most with which two work-groups fit a multiprocessor, or else one.
  static constexpr int max_registers = Bands * Columns <= 128 ? 96 : 168;

  [[nodiscard]] Grid grid() const {
    return {.groups = std::int64_t{schedule.clusters} * schedule.splits,
            .group_size = (schedule.warps() + 1) * HopperSchedule::warp_size,
            .local_bytes = schedule.barriers_offset() +
                           schedule.stages.value() * HopperSchedule::stage_barrier_bytes,
            .cluster_size = schedule.in_pairs ? 2 : schedule.splits,
            .descriptors = ForTraining ? 7 : 4};
  }
};

using hopper_gemms = KernelList<HopperGemm<1, 64>, HopperGemm<1, 128>, HopperGemm<1, 192>,
                                HopperGemm<1, 256>, HopperGemm<2, 64>, HopperGemm<2, 128>>;
using hopper_byte_gemms =
    KernelList<HopperGemm<1, 64, true>, HopperGemm<1, 128, true>, HopperGemm<1, 192, true>,
               HopperGemm<1, 256, true>, HopperGemm<2, 64, true>, HopperGemm<2, 128, true>>;

template <int Bands, int Columns>
using TrainingGemm = HopperGemm<Bands, Columns, false, true>;
using hopper_training_gemms =
    KernelList<TrainingGemm<1, 64>, TrainingGemm<1, 128>, TrainingGemm<1, 192>,
               TrainingGemm<1, 256>, TrainingGemm<2, 64>, TrainingGemm<2, 128>>;

/// Multiplies dense floats, and rounds them to float8_e4m3fn with saturation.
struct EncodeFloat8 {
  static constexpr int group_size = 256;
  static constexpr int width = 16;  ///< It divides `size`.

  Source input;
  std::uint8_t* output;
  float scale;
  std::uint32_t size;

  [[nodiscard]] Grid grid() const {
    return {ceil_div<std::int64_t>(size, group_size * width), group_size};
  }
};

}  // namespace syclone::gpu
