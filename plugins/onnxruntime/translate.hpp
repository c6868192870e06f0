// Writes parts of ONNX Runtime's graphs as ONNX, for the importer that reads files.
#pragma once

#include <span>
#include <syclone/graph.hpp>
#include <vector>

#include "api.hpp"

namespace syclone::ort {

/// What a node reads, also from within its graphs, and what it makes. None is left out or null.
std::vector<Ort::ConstValueInfo> values_read(Ort::ConstNode node);
std::vector<Ort::ConstValueInfo> values_made(Ort::ConstNode node);

enum class Weights : bool { borrowed, copied };

/// Imports nodes of one graph, in the opsets of `host`. Its inputs are the values that they read
/// from elsewhere, apart from constants. Throws `Error` for what Syclone refuses.
Graph translate(Ort::ConstGraph host, std::span<const Ort::ConstNode> nodes,
                std::span<const Ort::ConstValueInfo> outputs, Weights weights);

}  // namespace syclone::ort
