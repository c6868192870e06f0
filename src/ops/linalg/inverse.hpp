#pragma once

#include "ir/graph.hpp"

namespace syclone::ops {

/// Of each square matrix. That of a singular one is not finite.
ir::Value invert(ir::Value matrices);

}  // namespace syclone::ops
