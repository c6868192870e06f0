// PTX for the functions of ops/kernels/math.hpp. All kernels but gpu/matrix/ are compiled with it.
#pragma once

#include <cstdint>
#include <numbers>

namespace syclone {

inline float copy_in_place(float x) {
  asm volatile("add.f32 %0, %0, 0f80000000;" : "+f"(x));
  return x;
}

inline float settle_nan(float x) { return copy_in_place(x); }

inline double settle_nan(double x) {
  asm("{.reg .pred p; setp.nan.f64 p, %0, %0; selp.f64 %0, 0d7FF8000000000000, %0, p;}" : "+d"(x));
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

inline void release_to_host(std::int32_t* flag) {
  asm volatile("fence.acq_rel.sys;\nst.relaxed.sys.s32 [%0], 1;" ::"l"(flag) : "memory");
}

}  // namespace syclone
