// Pairs of 16-bit floats in one register, and weights that become such pairs.
#pragma once

#include <array>
#include <cstdint>

#include "backends/nvidia/tiled/tile.hpp"

namespace syclone::gpu::nvidia {

using Words = std::array<std::uint32_t, 4>;

inline std::uint32_t permute_bytes(std::uint32_t a, std::uint32_t b, std::uint32_t selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(selector));
  return a;
}

inline std::uint32_t low_halves(std::uint32_t a, std::uint32_t b) {
  return permute_bytes(a, b, 0x5410);
}
inline std::uint32_t high_halves(std::uint32_t a, std::uint32_t b) {
  return permute_bytes(a, b, 0x7632);
}

template <class T>
std::uint32_t pack_pair(float low, float high) {
  return narrow<T>({low, high, 0, 0}, {})[0];
}

template <class T>
std::uint32_t fma_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  if constexpr (std::is_same_v<T, Float16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

/// The eight elements that these words hold.
template <class T>
Floats<8> widen_words(const std::array<Words, sizeof(T) / 2>& words) {
  Floats<8> x;
#pragma unroll
  for (int index = 0; index < 8; index += 2) {
    if constexpr (std::is_same_v<T, Float16>) {
      asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
          : "=f"(x[index]), "=f"(x[index + 1])
          : "r"(words[0][index / 2]));
    } else {
      constexpr bool is_whole = sizeof(T) == 4;
      const Words& own = words[is_whole ? index / 4 : 0];
      x[index] = sycl::bit_cast<float>(is_whole ? own[index % 4] : own[index / 2] << 16);
      x[index + 1] =
          sycl::bit_cast<float>(is_whole ? own[index % 4 + 1] : own[index / 2] & 0xFFFF0000);
    }
  }
  return x;
}

/// Both halves hold `value`, which is exact in them.
template <class T>
constexpr std::uint32_t exact_pair(float value) {
  const auto word = std::bit_cast<std::uint32_t>(value);
  return (std::is_same_v<T, Float16>
              ? (word >> 16 & 0x8000) | ((word & 0x7FFFFFFF) - 0x38000000) >> 13
              : word >> 16) *
         0x10001U;
}

/// Eight codes as pairs, less the middle of their range. Those of 2 and 4 bits are paired with the
/// fourth after them. A code that is set into the fraction of a power of two needs no conversion.
template <class T, int Bits>
Words center_codes(std::uint32_t first, [[maybe_unused]] std::uint32_t second) {
  constexpr float base = std::is_same_v<T, Float16> ? 1024 : 128;
  constexpr float middle = 1 << (Bits - 1);
  constexpr std::uint32_t bases = exact_pair<T>(base);
  Words pairs;
#pragma unroll
  for (int index = 0; index < 4; ++index) {
    // float16 has room for a code four bits up, which saves a shift.
    const bool is_raised = std::is_same_v<T, Float16> && Bits == 4 && index % 2 == 1;
    std::uint32_t set = 0;
    if constexpr (Bits == 8) {
      set = permute_bytes(index < 2 ? first : second, bases, index % 2 == 0 ? 0x5150 : 0x5352);
    } else {
      const std::uint32_t mask = ((1U << Bits) - 1) * (is_raised ? 0x100010U : 0x10001U);
      asm("lop3.b32 %0, %1, %2, %3, 0xEA;"
          : "=r"(set)
          : "r"(first >> Bits * (is_raised ? index - 1 : index)), "r"(mask), "r"(bases));
    }
    pairs[index] =
        is_raised ? fma_pairs<T>(set, exact_pair<T>(1.0F / 16), exact_pair<T>(-base / 16 - middle))
                  : fma_pairs<T>(set, exact_pair<T>(1), exact_pair<T>(-base - middle));
  }
  return pairs;
}

/// Loads 16 bytes that are read once, or gives zeros. It stays on its side of `await_inputs`.
inline Words stream_words(const void* from, bool is_present) {
  Words words{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, "
      "[%4];}"
      : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
      : "l"(from), "r"(static_cast<int>(is_present)));
  return words;
}

/// The same for weights, whose neighbours follow soon. They leave the L2 cache first, so that code,
/// activations and keys stay in it.
inline Words stream_weights(const void* from, bool is_present) {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  Words words{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p "
      "ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4], %6;}"
      : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
      : "l"(from), "r"(static_cast<int>(is_present)), "l"(policy));
  return words;
}

inline Words load_words(const void* from) {
  return sycl::bit_cast<Words>(*static_cast<const Bits*>(from));
}

inline float shuffle_xor(float value, int distance) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+f"(value) : "r"(distance));
  return value;
}

}  // namespace syclone::gpu::nvidia
