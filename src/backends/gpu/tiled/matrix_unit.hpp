// The interface to a vendor's matrix units. The vendor's folder names its header in
// SYCLONE_MATRIX_UNIT, which defines the names below. Without one, tiles use plain FMAs.
#pragma once

#include "backends/gpu/kernels/tile.hpp"

#ifdef SYCLONE_MATRIX_UNIT
#include SYCLONE_MATRIX_UNIT
#else
namespace syclone::gpu {

inline constexpr bool has_matrix_unit = false;

/// Copies chunks from global to local memory.
using Copier = PlainCopier;

/// Holds a tile's sums of products, as `FmaMultiplier` does.
template <class T, class TileShape>
using TensorMultiplier = void;

/// Holds a tile's sums of outer products, as `FmaOuter` does.
template <class T>
using TensorOuter = void;

}  // namespace syclone::gpu
#endif
