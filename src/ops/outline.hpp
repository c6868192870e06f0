// Turns a graph into a program, the form in which the runtime drives branches and loops.
#pragma once

#include "ir/program.hpp"

namespace syclone::ops {

/// Each op becomes an instruction, and comes as late as the branches and loops that need it allow.
/// So all that only the outputs need is one region, at the end and in the graph's own order.
ir::Program outline(const ir::Graph& graph);

}  // namespace syclone::ops
