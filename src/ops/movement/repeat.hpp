#pragma once

#include "ir/graph.hpp"

namespace syclone::ops {

/// Has each element `counts[axis]` times in a row along each axis. The rank, and the axes that
/// repeat, must together be at most `max_rank`.
ir::Value repeat_elements(ir::Value x, const Shape& counts);

}  // namespace syclone::ops
