// The best way to copy to local memory that the kernel is compiled for, with its tile interface.
#pragma once

#include "backends/gpu/kernels/tile.hpp"
#if defined(SYCLONE_HOPPER)
#include "backends/nvidia/sm90/tile.hpp"
#elif defined(__NVPTX__)
#include "backends/nvidia/tiled/tile.hpp"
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
