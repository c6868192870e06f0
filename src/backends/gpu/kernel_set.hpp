#pragma once

#include "device/target.hpp"

namespace syclone::gpu {

inline constexpr Preferences preferences{.half_storage = HalfStorage::preferred,
                                         .gains_from = [](DType) { return true; },
                                         .concatenates_in_place = true,
                                         .reuse_pause = 12};

/// The SYCL kernels that suit any GPU.
extern const KernelSet kernels;

}  // namespace syclone::gpu
