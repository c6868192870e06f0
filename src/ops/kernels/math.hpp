// Scalar functions that a vendor's instructions do better than plain code.
#pragma once

#include <atomic>
#include <cmath>
#include <cstdint>
#include <numbers>

#ifdef __SYCL_DEVICE_ONLY__
#include <sycl/sycl.hpp>
#endif

namespace syclone {

#ifdef __SYCL_DEVICE_ONLY__
namespace math = sycl;
#else
namespace math = std;
#endif

/// Passes NaN on, as `lesser` does.
template <class T>
T greater(T a, T b) {
  return a < b || math::isnan(b) ? b : a;
}

template <class T>
T lesser(T a, T b) {
  return b < a || math::isnan(b) ? b : a;
}

/// Correctly rounded, which DPC++'s own for NVIDIA is not.
template <class T>
T square_root(T x) {
  return math::sqrt(x);
}

/// Its error is about what rounding `x` causes. Subnormal results may become zero.
template <class T>
T logistic(T x) {
  return 1 / (1 + math::exp(-x));
}

/// A store that many work-items may make at once.
inline void raise_flag(std::int32_t* flag, std::int32_t number) {
#ifdef __SYCL_DEVICE_ONLY__
  *flag = number;
#else
  std::atomic_ref(*flag).store(number, std::memory_order_relaxed);
#endif
}

/// A copy that stays in its branch. Hoisted, it would make the other branches copy too.
template <class T>
T copy_in_place(T x) {
  return x;
}

#ifdef __NVPTX__
inline float copy_in_place(float x) {
  asm volatile("add.f32 %0, %0, 0f80000000;" : "+f"(x));
  return x;
}
inline float greater(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float lesser(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float square_root(float x) {
  asm("sqrt.rn.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float logistic(float x) {
  x *= -std::numbers::log2e_v<float>;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  x += 1;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif

}  // namespace syclone
