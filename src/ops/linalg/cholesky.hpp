#pragma once

#include "ir/graph.hpp"

namespace syclone::ops {

/// Solves `a x = b` with one triangle of the dense matrices `a`. The batch axes broadcast.
ir::Value solve_dense_triangle(ir::Value a, ir::Value b, bool lower, bool unit_diagonal);

}  // namespace syclone::ops
