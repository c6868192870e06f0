// The rewrites that only the CPU has kernels for.
#pragma once

#include "ir/graph.hpp"

namespace syclone::cpu {

/// Makes a product of dequantised factors multiply their 8-bit integers.
ir::Graph recognise_integer_products(const ir::Graph& graph);

/// Makes an integer product quantise its own result, where the model does that next.
ir::Graph fuse_quantizing(const ir::Graph& graph);

/// Joins each depthwise convolution with the ones before and after it, as a `SeparableConv`.
ir::Graph group_separable_convolutions(const ir::Graph& graph);

}  // namespace syclone::cpu
