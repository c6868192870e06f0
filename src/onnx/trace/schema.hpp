// What the ONNX standard says of an operator.
#pragma once

#include <onnx/onnx_pb.h>

#include <optional>
#include <span>

#include "ir/graph.hpp"
#include "onnx/trace/containers.hpp"
#include "onnx/io/source.hpp"

namespace onnx {
class OpSchema;
}

namespace syclone::interchange {

/// An older model runs if its operators did not change until this version.
inline constexpr int oldest_opset = 6;
int newest_opset();

/// The version of the node's domain, or zero if the model imports none.
int version_for(const onnx::NodeProto& node, const Opsets& opsets);

/// Null for an operator outside the standard.
const onnx::OpSchema* find_schema(const onnx::NodeProto& node, const Opsets& opsets);

/// Empty if the node's operator is supported.
std::string why_unsupported(const onnx::NodeProto& node, const Opsets& opsets);

/// Throws `Error` unless the node's attributes, and its inputs' number and types, fit its schema.
void check_node(const onnx::NodeProto& node, std::span<const Holder<ir::Value>> inputs,
                const Opsets& opsets);

/// The standard's definition of the node in other operators, if it has one.
std::optional<onnx::FunctionProto> standard_function(const onnx::NodeProto& node,
                                                     std::span<const Holder<ir::Value>> inputs,
                                                     const Opsets& opsets);

}  // namespace syclone::interchange
