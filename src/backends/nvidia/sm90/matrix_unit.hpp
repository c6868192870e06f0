// The interface of gpu/tiled/matrix_unit.hpp, on Hopper's wgmma.
#pragma once

#include <type_traits>

#include "backends/nvidia/sm90/tile.hpp"

namespace syclone::gpu {

inline constexpr bool has_matrix_unit = true;

using Copier = hopper::AsyncCopier;

template <class T, class TileShape>
using TensorMultiplier =  // Floats must pass through registers to be rounded.
    std::conditional_t<std::is_same_v<T, float>, nvidia::MmaMultiplier<T, TileShape>,
                       hopper::WgmmaMultiplier<T, TileShape>>;

template <class T>
using TensorOuter = hopper::WgmmaOuter<T>;

}  // namespace syclone::gpu
