// Scalar functions of kernels. A back end may overload them with instructions that do better.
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

/// Correctly rounded, which not every device's `sycl::sqrt` is.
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

/// The output of SplitMix64 at `position` of the stream that starts from `state`.
inline std::uint64_t split_mix(std::uint64_t state, std::uint64_t position) {
  std::uint64_t x = state + (position + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

/// Sets a flag in the host's memory, which sees all earlier writes by the time that it sees this
/// one.
template <class T>
void release_to_host(T* flag) {
#ifdef __SYCL_DEVICE_ONLY__
  // Not every device has atomic operations on the host's memory.
  sycl::atomic_fence(sycl::memory_order::release, sycl::memory_scope::system);
  *static_cast<volatile T*>(flag) = 1;
#else
  std::atomic_ref(*flag).store(1, std::memory_order_release);
#endif
}

/// For a device that runs a program on several kernels, whose compilers may each leave another NaN.
/// It gives them all the same one.
template <class T>
T settle_nan(T x) {
  return x;
}

/// A copy that stays in its branch. Hoisted, it would make the other branches copy too.
template <class T>
T copy_in_place(T x) {
  return x;
}

}  // namespace syclone
