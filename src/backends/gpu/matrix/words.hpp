// Factors on their way from memory. They are held as bits, since a conversion would wait for them.
#pragma once

#include <cstdint>

#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/products.hpp"

namespace syclone::gpu {

/// The compilers' own vector, which every target moves in one access.
using Words = std::uint32_t __attribute__((ext_vector_type(vector_bytes / 4)));

/// Gives zeros, and reads nothing, unless `present`.
inline Words load_words(const void* from, bool present) {
  return present ? *static_cast<const Words*>(from) : Words{};
}

/// Eight weights of 4 bits.
template <class Scale>
class NibbleRun {
 public:
  static constexpr int size = QuantizedWeights::run;

  NibbleRun() = default;

  NibbleRun(const QuantizedWeights& weights, std::uint32_t row, std::uint32_t column) {
    codes_ = reinterpret_cast<const std::uint32_t*>(
        weights.codes + std::int64_t{row} * weights.row_bytes)[column / size];
    weights.block.peel(column);
    const std::uint32_t block = row * weights.blocks + column;
    scale_ = weights.scales.as<Scale>()[block];
    zero_ = weights.zeros ? weights.zeros.as<Scale>()[block] : Scale{8.0F};
  }

  [[nodiscard]] float scale() const { return static_cast<float>(scale_); }

  /// The codes less the zero.
  [[nodiscard]] Floats<size> centred() const {
    // Under the exponent of 16, a code's bits mean 16 and that code. No conversion is as fast.
    constexpr std::uint32_t sixteen = 0x41800000;
    constexpr int place = 19;
    const float origin = 16 + static_cast<float>(zero_);
    Floats<size> values;
#pragma unroll
    for (int lane = 0; lane < size; ++lane) {
      const int shift = place - 4 * lane;
      const std::uint32_t moved = shift >= 0 ? codes_ << shift : codes_ >> -shift;
      values[lane] = sycl::bit_cast<float>((moved & 0xFU << place) | sixteen) - origin;
    }
    return values;
  }

 private:
  std::uint32_t codes_;
  Scale scale_;
  Scale zero_;
};

}  // namespace syclone::gpu
