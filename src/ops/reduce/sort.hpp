#pragma once

#include "device/lowering.hpp"

namespace syclone::ops {

/// `sort_positions` of dense keys, as int32 of this shape.
View launch_sort(Emitter& emit, const View& keys, const Shape& shape, bool descending);

}  // namespace syclone::ops
