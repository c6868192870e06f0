// Telling whether two files hold the same model.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "onnx/io/opaque.hpp"

namespace syclone::interchange {

/// A hash of a model's nodes and initializers. It leaves out the nodes' names, all notes, where the
/// data is stored, and training mode. Checkpoints hold it, so it must stay as it is.
class ModelIdentity {
 public:
  explicit ModelIdentity(const Source& source);

  /// Makes it that of the model with another value for an initializer.
  void replace(const std::string& name, const Tensor& value);

  [[nodiscard]] std::uint64_t value() const;

 private:
  std::uint64_t structure_ = 0;
  std::map<std::string, std::uint64_t> initializers_;
};

}  // namespace syclone::interchange
