// Putting whole models into one that is being written.
#pragma once

#include <span>

#include "onnx/compose/edit.hpp"

namespace syclone::interchange {

struct ModelCall {
  std::shared_ptr<const Source> model;
  std::vector<std::string> inputs;  ///< The outer model's values, for those without a default.
  std::vector<std::string> outputs;
};

/// `outer` is a builder's model, whose float initializers are all parameters.
std::shared_ptr<const Source> embed(const Source& outer, std::span<const ModelCall> calls);

}  // namespace syclone::interchange
