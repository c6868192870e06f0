// PyTorch's exporters store tensors of equal values once, such as all zero biases of a new model.
// That is harmless until they are trained, as one.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "onnx/io/opaque.hpp"

namespace syclone::interchange {

struct Separated {
  std::shared_ptr<const Source> source;
  std::map<std::string, std::string> originals{};  ///< For each new initializer, what it copies.
};

/// Gives each such tensor its own initializer again, where the file shows that they were distinct.
Separated separate_merged(const std::shared_ptr<const Source>& source);

}  // namespace syclone::interchange
