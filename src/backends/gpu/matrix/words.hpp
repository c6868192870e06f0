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

  [[nodiscard]] float zero() const { return static_cast<float>(zero_); }

  /// A code as it lies in the word, which saves shifting it, and the factor that makes up for that.
  [[nodiscard]] float in_place(int lane) const {
    return static_cast<float>(codes_ & 0xFU << 4 * lane);
  }
  static constexpr float shift_back(int lane) { return 1 / static_cast<float>(1U << 4 * lane); }

 private:
  std::uint32_t codes_;
  Scale scale_;
  Scale zero_;
};

}  // namespace syclone::gpu
