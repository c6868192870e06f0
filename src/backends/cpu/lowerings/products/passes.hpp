// The rewrites that only the CPU has kernels for.
#pragma once

#include "ir/graph.hpp"

namespace syclone::cpu {

/// Makes a depthwise convolution read and write quantised values.
ir::Graph fuse_quantized_depthwise(const ir::Graph& graph);

/// Joins each depthwise convolution with the ones before and after it, as a `SeparableConv`.
ir::Graph group_separable_convolutions(const ir::Graph& graph);

}  // namespace syclone::cpu
