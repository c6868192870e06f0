#pragma once

#include "device/target.hpp"

namespace syclone::toy {

inline constexpr KernelSet kernels{.fallback = &portable_kernels};

}  // namespace syclone::toy
