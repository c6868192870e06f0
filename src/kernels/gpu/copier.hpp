// The best way to copy to local memory that the kernel is compiled for, with its tile interface.
#pragma once

#include "kernels/gpu/tile.hpp"
#if defined(SYCLONE_HOPPER)
#include "kernels/gpu/tile_hopper.hpp"
#elif defined(__NVPTX__)
#include "kernels/gpu/tile_nvidia.hpp"
#endif

namespace syclone::gpu {

#if defined(SYCLONE_HOPPER)
using Copier = hopper::AsyncCopier;
#elif defined(__NVPTX__)
using Copier = nvidia::AsyncCopier;
#else
using Copier = PlainCopier;
#endif

}  // namespace syclone::gpu
