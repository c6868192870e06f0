#pragma once

#include <cstddef>
#include <utility>

#include "ir/graph.hpp"

namespace syclone::train {

/// The two passes of `split_grad`. The last inputs of `whole` are the seeds, and its last outputs
/// the gradients.
std::pair<ir::Graph, ir::Graph> split(const ir::Graph& whole, std::size_t seeds,
                                      std::size_t gradients);

}  // namespace syclone::train
