// The instructions for If, Loop and Scan.
#pragma once

#include "onnx/translate/translator.hpp"

namespace syclone::interchange {

/// The names that the node's graphs read from the graphs around them, each once.
std::vector<std::string> captured_names(const onnx::NodeProto& node);

/// Appends the node to `block`, and gives the slots of its results. `captured` holds the values of
/// `captured_names(node)`.
Slots translate_control_flow(const onnx::NodeProto& node, const Slots& operands,
                             const Slots& captured, const std::string& origin,
                             const DialectPtr& dialect, ir::Block& block);

}  // namespace syclone::interchange
