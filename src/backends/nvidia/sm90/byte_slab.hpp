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

/// Rounds to uint8 with saturation. The three steps become one instruction.
inline std::uint32_t to_bytes(float low, float high) {
  std::uint32_t pair;
  asm("{ .reg .s32 low, high; cvt.rni.s32.f32 low, %1; cvt.rni.s32.f32 high, %2;"
      "cvt.pack.sat.u8.s32.b32 %0, high, low, 0; }"
      : "=r"(pair)
      : "f"(low), "f"(high));
  return pair;
}

/// What `from_bytes` leaves out.
inline constexpr float byte_unit = 0x1p24F;

/// Reads two uint8 as subnormal halves, which convert faster than integers.
inline Floats<2> from_bytes(std::uint32_t pair) {
  asm("prmt.b32 %0, %0, 0, 0x4140;" : "+r"(pair));
  return convert_run<float>(sycl::bit_cast<Run<Float16, 2>>(pair));
}

/// Sixteen `swizzled` rows, of which the first `Fragments` fragments are used.
template <int Fragments>
class ByteSlab {
 public:
  /// `address` is a multiple of 1024.
  explicit ByteSlab(std::uint32_t address) {
    const unsigned lane = nvidia::fresh_lane();
    first_ = address + lane / 4 * (row_bytes + vector_bytes) + lane % 4 * 2;
  }

  /// Calls `combine(sums, bytes)` for each pair.
  template <class Combine>
  void combine_into(nvidia::Fragment* sums, const Combine& combine) const {
#pragma unroll
    for (int index = 0; index < 2 * Fragments; ++index)
      combine(&sums[index / 2][index % 2 * 2], *local<std::uint16_t>(pair(index)));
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
  /// This lane's half of a fragment.
  [[nodiscard]] std::uint32_t pair(int index) const {
    return (first_ ^ index / 4 * vector_bytes) + index / 2 % 2 * 8 + index % 2 * 8 * row_bytes;
  }

  std::uint32_t first_;
};

}  // namespace syclone::gpu::hopper
