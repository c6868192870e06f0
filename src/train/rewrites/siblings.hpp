#pragma once

#include <set>
#include <string>

#include "ir/graph.hpp"

namespace syclone::train {

/// Makes one product of those that share their left factor and whose weights are all `trained`,
/// such as attention's three. Done before the gradient is taken, it spares that two thirds of its
/// launches too.
ir::Graph merge_trained_siblings(const ir::Graph& graph, const std::set<std::string>& trained);

}  // namespace syclone::train
