// Where a work-item finds its vectors of a factor. It has `Count` rows that lie `Gap` apart, and
// `for_each(k, present, copy)` calls `copy(index, address, is_inside)` for their vectors at k.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "backends/gpu/products.hpp"

namespace syclone::gpu {

/// Of a plain matrix.
template <class T, int Count, int Gap>
class MatrixRows {
 public:
  MatrixRows(const T* matrix, int first_row, int rows, int row_stride) : matrix_(matrix) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int row = first_row + i * Gap;
      starts_[i] = row < rows ? static_cast<std::uint32_t>(row * row_stride) : past_end;
    }
  }

  template <class Copy>
  void for_each(int k, bool present, const Copy& copy) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const bool inside = present && starts_[i] != past_end;
      copy(i, matrix_ + (inside ? starts_[i] + k : 0), inside);
    }
  }

 private:
  static constexpr std::uint32_t past_end = std::numeric_limits<std::uint32_t>::max();
  const T* matrix_;
  std::array<std::uint32_t, Count> starts_;  ///< Unsigned, or compilers keep a pointer for each.
};

/// Of the matrix that a convolution's input unfolds to. For each row
/// it keeps the window's origin and, per padded axis, a bit for each tap that misses the image.
template <class T, int Count, int Gap>
class WindowRows {
 public:
  WindowRows(const T* image, int first_row, const ProductProblem& problem, const Divisor& depth)
      : image_(image), window_(problem.window), depth_(depth), pixel_stride_(problem.a_row_stride) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Window::Point origin = window_.origin(std::min(first_row + i * Gap, problem.m - 1));
      starts_[i] = offset(origin);
      missing_[i] = join(misses(window_.z, origin.z), misses(window_.y, origin.y),
                         misses(window_.x, origin.x)) |
                    past_end;
    }
  }

  template <class Copy>
  void for_each(int k, bool present, const Copy& copy) const {
    auto tap = static_cast<std::uint32_t>(k);
    const int channel = depth_.peel(tap);
    const int dx = window_.x.kernel.peel(tap);
    const int dy = window_.y.kernel.peel(tap);
    const auto dz = static_cast<int>(tap);
    const std::uint32_t shift =
        offset({0, dz * window_.z.dilation, dy * window_.y.dilation, dx * window_.x.dilation}) +
        channel;
    const std::uint32_t wanted =
        present ? join(bit(window_.z, dz), bit(window_.y, dy), bit(window_.x, dx)) : past_end;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const bool inside = (missing_[i] & wanted) == 0;
      copy(i, image_ + (inside ? starts_[i] + shift : 0), inside);
    }
  }

 private:
  static constexpr std::uint32_t past_end = 1U << GemmSchedule::max_mask_bits;

  /// Unsigned, as an origin in the padding has a negative offset that a shift makes good.
  [[nodiscard]] std::uint32_t offset(const Window::Point& p) const {
    const auto image = static_cast<std::uint32_t>(p.image);
    return (((image * window_.z.input + p.z) * window_.y.input + p.y) * window_.x.input + p.x) *
           pixel_stride_;
  }

  static std::uint32_t bit(const Window::Axis& axis, int tap) {
    return GemmSchedule::mask_bits(axis) > 0 ? 1U << tap : 0;
  }

  static std::uint32_t misses(const Window::Axis& axis, int start) {
    std::uint32_t bits = 0;
#pragma nounroll
    for (int tap = 0; tap < GemmSchedule::mask_bits(axis); ++tap) {
      if (!axis.contains(start + tap * axis.dilation)) bits |= 1U << tap;
    }
    return bits;
  }

  [[nodiscard]] std::uint32_t join(std::uint32_t z, std::uint32_t y, std::uint32_t x) const {
    return (z << GemmSchedule::mask_bits(window_.y) | y) << GemmSchedule::mask_bits(window_.x) | x;
  }

  const T* image_;
  const Window& window_;
  const Divisor& depth_;
  std::uint32_t pixel_stride_;
  std::array<std::uint32_t, Count> starts_;
  std::array<std::uint32_t, Count> missing_;
};

/// The left factor's, for either kind of product.
template <class T, int Count, int Gap, bool Windowed>
auto left_rows(const ProductProblem& p, const GemmSchedule& schedule, int batch, int first_row) {
  const T* first = p.a.as<T>() + p.a_batch(batch);
  if constexpr (Windowed) {
    return WindowRows<T, Count, Gap>(first, first_row, p, schedule.depth);
  } else {
    return MatrixRows<T, Count, Gap>(first, first_row, p.m, p.a_row_stride);
  }
}

}  // namespace syclone::gpu
