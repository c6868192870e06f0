// How the factors of an outer product lie in local memory: in panels that are one swizzled row
// wide.
#pragma once

#include "backends/gpu/kernels/tile.hpp"

namespace syclone::gpu {

/// Where a chunk of a step's row lies, if a step has `Rows` rows.
template <int Rows>
constexpr unsigned in_panels(unsigned row, unsigned chunk) {
  return chunk / row_chunks * Rows * row_chunks + swizzled(row, chunk % row_chunks);
}

}  // namespace syclone::gpu
