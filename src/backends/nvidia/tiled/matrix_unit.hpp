// The interface of gpu/tiled/matrix_unit.hpp, on mma.sync, from Ampere on.
#pragma once

#include "backends/nvidia/tiled/outer_tile.hpp"
#include "backends/nvidia/tiled/tile.hpp"

namespace syclone::gpu {

inline constexpr bool has_matrix_unit = true;

using Copier = nvidia::AsyncCopier;

template <class T, class TileShape>
using TensorMultiplier = nvidia::MmaMultiplier<T, TileShape>;

template <class T>
using TensorOuter = nvidia::MmaOuter<T>;

}  // namespace syclone::gpu
