// What the ONNX standard says of an operator.
#pragma once

#include <onnx/defs/schema.h>

#include <optional>
#include <span>

#include "graph/graph.hpp"

namespace syclone::interchange {

/// Throws `Error` unless the node's attributes, and its inputs' number and types, fit the schema.
void check_node(const onnx::OpSchema& schema, const onnx::NodeProto& node,
                std::span<const ir::Value> inputs);

/// The standard's definition of the node in other operators, if it has one.
std::optional<onnx::FunctionProto> standard_body(const onnx::OpSchema& schema,
                                                 const onnx::NodeProto& node,
                                                 std::span<const ir::Value> inputs, int opset);

}  // namespace syclone::interchange
