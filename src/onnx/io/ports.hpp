// Reading what a model declares of its inputs and outputs.
#pragma once

#include <onnx/onnx_pb.h>

#include "ir/graph.hpp"

namespace syclone::interchange {

void add_output(const onnx::ValueInfoProto& declared, ir::Value value);

/// What a model declares of a value. Without a type, it is a float32 tensor of any shape.
TensorInfo read_port(const onnx::ValueInfoProto& declared);

/// Gives a type to each output that ZipMap makes and that has none. The nodes must be in order.
void declare_maps(onnx::GraphProto& graph);

struct Source;

/// The keys of an output that is a sequence of maps.
Tensor find_keys(const Source& source, const TensorInfo& output);

}  // namespace syclone::interchange
