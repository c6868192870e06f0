// Moves a warp's sums to and from a slab of 8-bit values.
#pragma once

#include <cstdint>

#include "backends/nvidia/sm90/wgmma.hpp"

namespace syclone::gpu::hopper {

/// Rounds to float8_e4m3fn with saturation.
inline std::uint16_t to_float8(float low, float high) {
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Sixteen `swizzled` rows, of which the first `Fragments` fragments are used. Conversions go
/// through the bits of floats, as the instructions for them are slower.
template <int Fragments>
class ByteSlab {
 public:
  /// Adding it to a number under 2^22 in size leaves that, rounded, in the low bits.
  static constexpr float rounder = 0x1.8p23F;

  /// `address` is a multiple of 1024.
  explicit ByteSlab(std::uint32_t address) {
    const unsigned lane = nvidia::fresh_lane();
    first_ = address + lane / 4 * (row_bytes + vector_bytes) + lane % 4 * 2;
  }

  /// Replaces each sum by `combine(sum, byte)`. An int8 comes 128 too large.
  template <class Combine>
  void combine_into(nvidia::Fragment* sums, bool is_signed, const Combine& combine) const {
    const std::uint32_t flips = is_signed ? 0x8080 : 0;
#pragma unroll
    for (int index = 0; index < 2 * Fragments; ++index) {
      const std::uint32_t bytes = *local<std::uint16_t>(pair(index)) ^ flips;
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const auto byte = sycl::bit_cast<float>(permute(bytes, 0x4B000000, 0x7650 + side));
        float& sum = sums[index / 2][index % 2 * 2 + side];
        pin(sum = combine(sum, byte - 0x1p23F));
      }
    }
  }

  /// The sums lie in the range of the integers, less the zero point.
  void write_integers(const nvidia::Fragment* sums, std::int32_t zero_point) const {
    const std::uint32_t shift = (zero_point & 0xFF) * 0x10001;
    write(sums, [&](float low, float high) {
      const std::uint32_t both = permute(sycl::bit_cast<std::uint32_t>(low + rounder),
                                         sycl::bit_cast<std::uint32_t>(high + rounder), 0x7430);
      // The odd bytes are those of the rounder, and take any carry.
      return static_cast<std::uint16_t>(permute(both + shift, 0, 0x20));
    });
  }

  template <class Pack>
  void write(const nvidia::Fragment* sums, const Pack& pack) const {
#pragma unroll
    for (int index = 0; index < 2 * Fragments; ++index) {
      const float* values = &sums[index / 2][index % 2 * 2];
      *local<std::uint16_t>(pair(index)) = pack(values[0], values[1]);
    }
  }

 private:
  static std::uint32_t permute(std::uint32_t low, std::uint32_t high, std::uint32_t choice) {
    std::uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(choice));
    return bytes;
  }

  /// This lane's half of a fragment.
  [[nodiscard]] std::uint32_t pair(int index) const {
    return (first_ ^ index / 4 * vector_bytes) + index / 2 % 2 * 8 + index % 2 * 8 * row_bytes;
  }

  std::uint32_t first_;
};

}  // namespace syclone::gpu::hopper
