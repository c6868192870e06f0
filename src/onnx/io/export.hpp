// Writing a graph in ONNX's standard operators.
#pragma once

#include <memory>

#include "ir/graph.hpp"
#include "onnx/io/source.hpp"

namespace syclone::interchange {

/// The graph's inputs, outputs and weights keep their names. Throws `Error`, with the node's name,
/// for one that cannot be written.
std::shared_ptr<const Source> export_graph(const ir::Graph& graph);

}  // namespace syclone::interchange
