#pragma once

#include "graph/lowering.hpp"

namespace syclone::ops {

/// `sort_positions` of dense keys, as int32 of this shape.
ir::View launch_sort(ir::Emitter& emit, const ir::View& keys, const Shape& shape, bool descending);

}  // namespace syclone::ops
