#pragma once

#include <onnx/onnx_pb.h>

#include "graph/graph.hpp"
#include "onnx/tensors.hpp"

namespace syclone::interchange {

/// Builds the graph of a model, and takes its weights.
ir::Graph import_model(onnx::ModelProto& model, const Folder& folder);

}  // namespace syclone::interchange
