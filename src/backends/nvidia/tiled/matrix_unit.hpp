// What tiled products are made of: mma.sync from Ampere on, and wgmma on Hopper.
#pragma once

#include <type_traits>

#include "backends/nvidia/tiled/outer_tile.hpp"
#include "backends/nvidia/tiled/tile.hpp"
#ifdef SYCLONE_HOPPER
#include "backends/nvidia/sm90/tile.hpp"
#endif

namespace syclone::gpu {

#ifdef SYCLONE_HOPPER
using Copier = hopper::AsyncCopier;

template <class T, class TileShape>
using TensorMultiplier =  // Floats must pass through registers to be rounded.
    std::conditional_t<std::is_same_v<T, float>, nvidia::MmaMultiplier<T, TileShape>,
                       hopper::WgmmaMultiplier<T, TileShape>>;

template <class T>
using TensorOuter = hopper::WgmmaOuter<T>;
#else
using Copier = nvidia::AsyncCopier;

template <class T, class TileShape>
using TensorMultiplier = nvidia::MmaMultiplier<T, TileShape>;

template <class T>
using TensorOuter = nvidia::MmaOuter<T>;
#endif

}  // namespace syclone::gpu
