// GELU and its derivative in few instructions, for the epilogue of a product.
#pragma once

#include <array>
#include <numbers>

#include "backends/nvidia/tiled/tile.hpp"

namespace syclone::gpu::gemm {

inline constexpr float max_gelu_tail = 6;

/// Φ(-t) for t up to that limit. The polynomial is a minimax fit of its base-2 logarithm.
inline float normal_tail(float t) {
  constexpr std::array terms{-4.9680413e-4F, 7.257667e-3F, -0.0522839F,
                             -0.45946765F,   -1.1510402F,  -1.0F};
  float power = terms[0];
#pragma unroll
  for (std::size_t index = 1; index < terms.size(); ++index)
    power = sycl::fma(power, t, terms[index]);
  return nvidia::power_of_two(power);
}

/// x Φ(x), within 7e-7.
inline float quick_gelu(float x) {
  const float t = sycl::fmin(sycl::fabs(x), max_gelu_tail);
  return sycl::fma(-t, normal_tail(t), greater(x, 0.0F));
}

/// Replaces x by x Φ(x), and gives Φ(x) + x φ(x). Both are as exact as 16 bits are.
inline float apply_gelu_with_slope(float& x) {
  constexpr float log_peak = -1.325748F;  // log2 φ(0)
  const float t = sycl::fmin(sycl::fabs(x), max_gelu_tail);
  const float tail = normal_tail(t);
  const float density =
      nvidia::power_of_two(sycl::fma(t * t, -std::numbers::log2e_v<float> / 2, log_peak));
  const float below_zero = sycl::fma(-t, density, tail);
  const float slope = x > 0 ? 1 - below_zero : below_zero;
  x = sycl::fma(-t, tail, greater(x, 0.0F));
  return slope;
}

}  // namespace syclone::gpu::gemm
