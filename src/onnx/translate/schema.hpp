// What the ONNX standard says of an operator.
#pragma once

#include <onnx/onnx_pb.h>

#include <optional>
#include <span>

#include "ir/program.hpp"
#include "onnx/io/source.hpp"

namespace onnx {
class OpSchema;
}

namespace syclone::interchange {

/// An older model runs if its operators did not change until this version.
inline constexpr int oldest_opset = 6;
int newest_opset();

/// Whether Syclone defines the operator, in primitive ops or on the host.
bool has_definition(std::string_view name);

/// The version of the node's domain, or zero if the model imports none.
int version_for(const onnx::NodeProto& node, const Opsets& opsets);

/// Null for an operator outside the standard.
const onnx::OpSchema* find_schema(const onnx::NodeProto& node, const Opsets& opsets);

/// Empty if the node's operator is supported.
std::string why_unsupported(const onnx::NodeProto& node, const Opsets& opsets);

/// Throws `Error` unless the node's attributes, and the number of its inputs, fit its schema. Gives
/// that schema, or null if it has none.
const onnx::OpSchema* check_node(const onnx::NodeProto& node, const Opsets& opsets);

/// Throws `Error` unless the tensors among `inputs` have types that `schema` allows.
void check_types(const onnx::OpSchema& schema, std::span<const ir::Traced> inputs);

/// The standard's definition of the node in other operators, if it has one.
std::optional<onnx::FunctionProto> standard_function(const onnx::NodeProto& node,
                                                     std::span<const ir::Traced> inputs,
                                                     const Opsets& opsets);

}  // namespace syclone::interchange
