// Finding the weights that 16 bits hold exactly, as those of a checkpoint in halves are.
#pragma once

#include <optional>

#include "runtime/plan/lowerer.hpp"

namespace syclone::runtime {

/// float16 or bfloat16, if the node only rearranges a weight all of whose values that type holds.
std::optional<DType> find_exact_half(const ConcreteGraph& graph, ir::NodeId id);

/// Whether a node casts a type of 16 bits to float32.
bool widens_halves(const ir::Graph& graph, ir::NodeId id);

}  // namespace syclone::runtime
