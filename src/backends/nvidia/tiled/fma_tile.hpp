// The tile of products in float32, which tensor cores would round.
#pragma once

#include <array>

#include "backends/nvidia/tiled/stage.hpp"

namespace syclone::gpu {

/// Holds a work-item's share of a tile's sums, and multiplies with scalar FMAs.
template <class T, class TileShape>
class FmaMultiplier {
 public:
  explicit FmaMultiplier(int thread)
      : row_(thread / column_threads), column_(thread % column_threads) {}

  /// Adds one step of k, and calls `meanwhile` where that overlaps best.
  template <class Meanwhile>
  void multiply(const Chunk* a, const Chunk* b, const Meanwhile& meanwhile) {
    meanwhile();
#pragma nounroll
    for (int chunk = 0; chunk < row_chunks; ++chunk) {
      std::array<Floats<width>, columns> right;
#pragma unroll
      for (int j = 0; j < columns; ++j)
        right[j] = unpack(b + swizzled(column_, chunk), j * column_threads);
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        const Floats<width> left = unpack(a + swizzled(row_, chunk), i * row_threads);
#pragma unroll
        for (int k = 0; k < width; ++k) {
#pragma unroll
          for (int j = 0; j < columns; ++j)
            sums_[i][j] = sycl::fma(left[k], right[j][k], sums_[i][j]);
        }
      }
    }
  }

  /// Writes the sums to a row-major tile.
  void spill(float* tile, int row_stride) const {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int j = 0; j < columns; ++j) {
        tile[(row_ + i * row_threads) * row_stride + column_ + j * column_threads] = sums_[i][j];
      }
    }
  }

 private:
  static constexpr int width = vector_bytes / sizeof(T);
  static constexpr int column_threads = 16;
  static constexpr int row_threads = tile_group_size / column_threads;
  static constexpr int rows = TileShape::rows / row_threads;
  static constexpr int columns = TileShape::columns / column_threads;

  /// Moving by a multiple of eight rows leaves the swizzle as it is.
  static Floats<width> unpack(const Chunk* first, int rows_on) {
    return load_run<width>(reinterpret_cast<const T*>(first + rows_on * row_chunks));
  }

  int row_;
  int column_;
  std::array<std::array<float, columns>, rows> sums_{};
};

}  // namespace syclone::gpu
