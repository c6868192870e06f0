// Index arithmetic for kernels: 32 bits wide and free of division instructions.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "core/shape.hpp"

namespace syclone {

/// Names the instances of a kernel template that the device modules hold.
template <class... Kernels>
struct KernelList {};

/// Divides numbers below 2^31 by a fixed one, with a multiplication and a shift.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(std::int64_t value)
      : value_(value < 1 ? 1 : static_cast<std::uint32_t>(value)),
        shift_(std::bit_width(value_ - 1)),
        magic_(static_cast<std::uint32_t>((((std::uint64_t{1} << shift_) - value_) << 32) / value_ +
                                          1)) {}

  [[nodiscard]] constexpr std::int32_t value() const { return static_cast<std::int32_t>(value_); }

  /// Divides `index` in place and returns the remainder.
  std::int32_t peel(std::uint32_t& index) const {
    const auto high = static_cast<std::uint32_t>(std::uint64_t{index} * magic_ >> 32);
    const std::uint32_t quotient = (high + index) >> shift_;
    const std::uint32_t remainder = index - quotient * value_;
    index = quotient;
    return static_cast<std::int32_t>(remainder);
  }

 private:
  std::uint32_t value_ = 1;
  std::uint32_t shift_ = 0;
  std::uint32_t magic_ = 1;
};

/// Maps a row-major index to a position in a layout, relative to the layout's first element.
struct Indexer {
  struct Axis {
    Divisor extent;
    std::int32_t stride = 0;
  };

  Indexer() = default;
  explicit Indexer(Layout layout) {
    merge_axes({&layout, 1});
    outermost = static_cast<int>(layout.rank()) - 1;
    for (int axis = 0; axis <= outermost; ++axis) {
      axes.at(outermost - axis) = {Divisor(layout.shape[axis]),
                                   static_cast<std::int32_t>(layout.strides[axis])};
    }
  }

  std::int32_t operator()(std::uint32_t index) const {
    std::int32_t position = 0;
    for (int axis = 0; axis < outermost; ++axis) {
      position += axes[axis].extent.peel(index) * axes[axis].stride;
    }
    return position + static_cast<std::int32_t>(index) * axes[outermost].stride;
  }

  std::array<Axis, max_rank> axes{};  ///< Innermost first.
  int outermost = 0;
};

}  // namespace syclone
