#pragma once

#include "device/target.hpp"

namespace syclone::cpu {

/// The kernels written with Highway.
extern const KernelSet kernels;

}  // namespace syclone::cpu
