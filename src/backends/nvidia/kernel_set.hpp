#pragma once

#include "device/target.hpp"

namespace syclone::nvidia {

/// The kernels for tensor cores from Ampere on. They fall back on those for any GPU.
extern const KernelSet kernels;

/// Those for Hopper's TMA, wgmma and clusters. They fall back on `kernels`.
extern const KernelSet sm90_kernels;

}  // namespace syclone::nvidia
