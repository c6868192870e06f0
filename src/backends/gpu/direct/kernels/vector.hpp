#pragma once

#include <sycl/sycl.hpp>

#include "backends/gpu/direct/kernels.hpp"
#include "backends/gpu/kernels/entry.hpp"

namespace syclone::gpu {

using Vector = sycl::vec<float, direct_lanes>;

/// The first `count` lanes, and zeros.
inline Vector load_vector(const float* from, int count = direct_lanes) {
  Vector values{0.0F};
  if (count >= direct_lanes) {
    __builtin_memcpy(&values, from, sizeof(values));
  } else {
    for (int lane = 0; lane < count; ++lane) values[lane] = from[lane];
  }
  return values;
}

inline void store_vector(float* to, const Vector& values, int count = direct_lanes) {
  if (count >= direct_lanes) {
    __builtin_memcpy(to, &values, sizeof(values));
  } else {
    for (int lane = 0; lane < count; ++lane) to[lane] = values[lane];
  }
}

}  // namespace syclone::gpu
