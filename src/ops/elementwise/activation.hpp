// The activations that kernels apply, as element-wise ops.
#pragma once

#include "ir/graph.hpp"
#include "ops/kernels/epilogue.hpp"

namespace syclone::ops {

ir::Value activate(ir::Value x, const Activation& activation);

}  // namespace syclone::ops
