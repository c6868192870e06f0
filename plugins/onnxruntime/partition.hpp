// Which nodes of a graph Syclone takes.
#pragma once

#include <string>
#include <vector>

#include "api.hpp"

namespace syclone::ort {

struct Refusal {
  Ort::ConstNode node;
  std::string reason;
};

struct Partition {
  /// No path leaves a part and comes back to it, so each can become one node.
  std::vector<std::vector<Ort::ConstNode>> parts;
  std::vector<Refusal> refusals;
};

/// Takes as much as it can in as few parts. It leaves a graph within a node alone if it will take
/// that node whole, since ONNX Runtime offers the inner graphs first.
Partition partition(Ort::ConstGraph graph);

}  // namespace syclone::ort
