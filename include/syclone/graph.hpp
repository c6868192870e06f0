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
class Graph;
}

/// A model's input or output. A dimension is a size, a name, or "" where nothing is known.
struct TensorInfo {
  std::string name;
  DType dtype;
  std::vector<std::variant<std::int64_t, std::string>> shape;
};

/// An imported model, not yet bound to a device. Copies are cheap and share the weights.
class Graph {
 public:
  /// Reads an ONNX file, and its external data from the same folder.
  static Graph load(const std::filesystem::path& path);

  /// Reads a serialised ONNX model that holds all its data.
  static Graph parse(std::span<const std::byte> bytes);

  [[nodiscard]] std::vector<TensorInfo> inputs() const;
  [[nodiscard]] std::vector<TensorInfo> outputs() const;
  [[nodiscard]] std::vector<TensorInfo> weights() const;

  /// How often the file uses each ONNX operator.
  [[nodiscard]] const std::map<std::string, int>& operators() const { return operators_; }

 private:
  friend class Session;
  Graph(ir::Graph&& graph, std::map<std::string, int> operators);

  std::shared_ptr<const ir::Graph> graph_;
  std::map<std::string, int> operators_;
};

}  // namespace syclone
