#pragma once

#include "ir/graph.hpp"

namespace syclone::ops {

/// Computes `graph` for many samples at once, within the graph of `inputs`. Those that
/// `is_batch` marks have a first axis of samples, as all the results do.
ir::Values splice_for_samples(const ir::Graph& graph, const ir::Values& inputs,
                              const std::vector<bool>& is_batch);

}  // namespace syclone::ops
