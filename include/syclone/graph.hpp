#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "syclone/dtype.hpp"

namespace syclone {

namespace ir {
struct Model;
}

/// A model's input or output. A dimension is a size, a name, or "" where nothing is known.
struct TensorInfo {
  std::string name;
  DType dtype;
  std::vector<std::variant<std::int64_t, std::string>> shape;
  bool has_shape = true;     ///< False if even the number of dimensions is open.
  bool is_sequence = false;  ///< Then `dtype` and `shape` describe its tensors.
  bool is_optional = false;
};

/// An imported model, not yet bound to a device. Copies are cheap and share the weights.
class Graph {
 public:
  /// Reads an ONNX file, and its external data from the same folder.
  static Graph load(const std::filesystem::path& path);

  /// Reads a serialised ONNX model that holds all its data.
  static Graph parse(std::span<const std::byte> bytes);

  /// Without those that are initializers too, which a run may feed but need not.
  [[nodiscard]] std::vector<TensorInfo> inputs() const;
  [[nodiscard]] std::vector<TensorInfo> outputs() const;
  [[nodiscard]] std::vector<TensorInfo> weights() const;

  /// How often the file uses each ONNX operator.
  [[nodiscard]] const std::map<std::string, int>& operators() const;

 private:
  friend class Session;
  explicit Graph(std::shared_ptr<const ir::Model> model) : model_(std::move(model)) {}

  std::shared_ptr<const ir::Model> model_;
};

/// The operators that have a definition of Syclone's own or in the standard, with their domains.
std::vector<std::string> supported_operators();

}  // namespace syclone
