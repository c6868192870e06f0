// The tile interface of the GEMM, in plain SYCL: how a step of k reaches local memory, and how it
// is multiplied there. A vendor's header may offer the same interface on its own instructions.
#pragma once

#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/products.hpp"

namespace syclone::gpu {

inline constexpr int row_chunks = row_bytes / vector_bytes;

/// Where a chunk of a row lies in a stage. The swizzle spreads a column of chunks over all banks.
constexpr unsigned swizzled(unsigned row, unsigned chunk) {
  return row * row_chunks + (chunk ^ (row % row_chunks));
}

/// Of a product's factors. Device code has no table of dtypes.
constexpr int element_bytes(DType type) {
  if (type == DType::float32) return 4;
  return type == DType::float16 || type == DType::bfloat16 ? 2 : 1;
}

/// Has the first `threads` work-items of all groups bring the start of b into the cache, which they
/// can do while the kernel before this one finishes.
inline void prefetch_weights(const ProductProblem& p, const WorkItem& item, int threads) {
  constexpr std::int64_t line_bytes = 128;
  constexpr std::int64_t max_bytes = 8 << 20;
  const std::int64_t bytes =
      (std::int64_t{p.n - 1} * p.b_row_stride + p.k()) * element_bytes(p.b.type);
#pragma nounroll
  for (std::int64_t at = (std::int64_t{item.group()} * threads + item.thread()) * line_bytes;
       at < sycl::min(bytes, max_bytes); at += std::int64_t{item.groups()} * threads * line_bytes)
    WorkItem::prefetch(p.b.as<char>() + at);
}

/// Copies chunks to local memory, in batches that complete in order.
struct PlainCopier {
  /// Writes zeros, and reads nothing, unless `present`.
  static void copy(Chunk* to, const void* from, bool present) {
    *to = present ? *static_cast<const Chunk*>(from) : Chunk{};
  }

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
  static constexpr int row_threads = GemmSchedule::group_size / column_threads;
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
