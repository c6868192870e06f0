// Which products get adapters, and what their modules are called.
#pragma once

#include "onnx/compose/linear.hpp"

namespace syclone::interchange {

/// The module of each weight that `patterns` choose. Throws `Error` for one that matches nothing.
std::map<std::string, std::string> find_targets(const Source& source,
                                                const std::vector<std::string>& patterns);

}  // namespace syclone::interchange
