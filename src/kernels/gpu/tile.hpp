// The tile interface of the GEMM, in plain SYCL: how a step of k reaches local memory, and how it
// is multiplied there. A vendor's header may offer the same interface on its own instructions.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/gpu/entry.hpp"
#include "kernels/gpu/floats.hpp"
#include "kernels/gpu/kernels.hpp"

namespace syclone::gpu {

inline constexpr int row_chunks = GemmSchedule::step_bytes / vector_bytes;

/// Where a chunk of a row lies in a stage. The swizzle spreads a column of chunks over all banks.
constexpr int swizzled(int row, int chunk) {
  return row * row_chunks + (chunk ^ (row % row_chunks));
}

/// Copies chunks to local memory, in batches that complete in order.
struct PlainCopier {
  /// Writes zeros, and reads nothing, unless `present`.
  static void copy(Chunk* to, const void* from, bool present) {
    *to = present ? *static_cast<const Chunk*>(from) : Chunk{};
  }

  /// Asks for a cache line. It may do so before its contents are final.
  static void prefetch(const void* /*from*/) {}

  static void end_batch() {}

  /// Waits until no more than `Pending` of this work-item's batches are incomplete.
  template <int Pending>
  static void wait() {}
};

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
      for (int j = 0; j < columns; ++j) right[j] = unpack(b, column_ + j * column_threads, chunk);
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        const Floats<width> left = unpack(a, row_ + i * row_threads, chunk);
#pragma unroll
        for (int j = 0; j < columns; ++j) {
#pragma unroll
          for (int k = 0; k < width; ++k)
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
  static constexpr int row_threads = GemmSchedule::group_size / column_threads;
  static constexpr int rows = TileShape::rows / row_threads;
  static constexpr int columns = TileShape::columns / column_threads;

  static Floats<width> unpack(const Chunk* stage, int row, int chunk) {
    return load_run<width>(reinterpret_cast<const T*>(stage + swizzled(row, chunk)));
  }

  int row_;
  int column_;
  std::array<std::array<float, columns>, rows> sums_{};
};

}  // namespace syclone::gpu
