// Winograd's minimal filtering, for square windows that move by one pixel.
#pragma once

#include <cstdint>

#include "backends/cpu/products/gemm.hpp"

namespace syclone::cpu {

/// F(outputs, taps): a square of `outputs` results costs one product for each of a square of
/// `points()` inputs. There are F(2, 3), F(4, 3), F(6, 3) and F(4, 5).
struct WinogradTile {
  static constexpr int max_points = 8;

  std::int32_t outputs;
  std::int32_t taps;

  [[nodiscard]] constexpr std::int32_t points() const { return outputs + taps - 1; }
  [[nodiscard]] constexpr std::int32_t positions() const { return points() * points(); }
};

/// The number of output channels that are multiplied and transformed together.
int winograd_width();

/// Transforms a filter into [group of output channels][position][panel][input channel][column].
struct WinogradFilterProblem {
  WinogradTile tile;
  const float* input = nullptr;  ///< As `Pack` leaves it.
  float* output = nullptr;
  std::int32_t inputs = 0;
  std::int32_t outputs = 0;
};

struct WinogradFilter : Chunked<WinogradFilterProblem> {
  WinogradFilter(const WinogradFilterProblem& problem, int threads)
      : Chunked{problem,
                {ceil_div(problem.outputs, panel_width()),
                 std::int64_t{problem.inputs} * problem.tile.positions(), threads}} {}
  void run(std::int64_t task) const;
};

/// A task multiplies a block of tiles by a group of the filter's output channels, and transforms
/// the products. A thread transforms a block's inputs once for all its tasks, and within its
/// caches. A tile that holds a NaN, an infinity or values far above its others is computed
/// directly.
struct Winograd {
  static constexpr int max_inputs = 2048;
  static constexpr int max_block_tiles = 5 * tile_rows;

  Winograd(const ProductProblem& problem, WinogradTile tile, int threads);
  [[nodiscard]] std::int64_t tasks() const { return std::int64_t{tile_blocks} * column_groups; }
  void run(std::int64_t task) const;

  [[nodiscard]] double operations() const {
    return 2.0 * tiles * tile.positions() * direct.problem.depth * direct.problem.n;
  }

  /// An estimate, in the time of one vector multiply-add, of how long a thread works.
  [[nodiscard]] double cost(int threads) const;

  Gemm direct;  ///< Its b is the filter as `Pack` leaves it.
  const float* transformed_filter = nullptr;
  WinogradTile tile;
  Divisor tiles_across;
  Divisor tiles_down;
  std::int32_t tiles;
  std::int32_t tile_blocks;
  std::int32_t column_groups;
};

/// A filter's gradient by the same tiles. This transforms each tile's inputs, and the gradient of
/// its outputs by the transpose of their transform, both into [position][tile][channel]. What sums
/// of outer products make of those is the gradient of the transformed filter.
struct WinogradFactors {
  /// An odd number of cache lines between positions spreads them over the cache's sets.
  [[nodiscard]] std::int64_t position_stride(std::int32_t channels) const {
    return (ceil_div<std::int64_t>(std::int64_t{forward.tiles} * channels, 16) | 1) * 16;
  }
  [[nodiscard]] std::int64_t tasks() const { return chunks.count(); }
  void run(std::int64_t task) const;

  Winograd forward;  ///< Its b is the gradient of its result. Channels are multiples of 16.
  Chunks chunks;
  float* inputs = nullptr;
  float* seeds = nullptr;
  bool* has_outliers = nullptr;  ///< For each tile. The factors of such a tile are zeros.
};

/// Turns [position][output][input] into the filter's [output][tap][input], and adds the terms of
/// the tiles that `WinogradFactors` left out.
struct WinogradFilterGradient {
  [[nodiscard]] std::int64_t tasks() const { return chunks.count(); }
  void run(std::int64_t task) const;

  Winograd forward;
  Chunks chunks;  ///< Of output channels.
  const bool* has_outliers = nullptr;
  const float* sums = nullptr;
  float* gradient = nullptr;
};

}  // namespace syclone::cpu
