// Finding the products with a weight in a model's nodes.
#pragma once

#include <optional>
#include <unordered_map>

#include "onnx/compose/edit.hpp"

namespace syclone::interchange {

/// A node that computes `factor` x W, perhaps with a bias.
struct Linear {
  std::string weight;  ///< The initializer that W comes from.
  DType dtype = DType::float32;
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  bool is_transposed = false;  ///< The initializer is [outputs, inputs].
  bool is_converted = false;   ///< It is quantised, or of another type.
  float factor = 1;
};

/// An index of a model's nodes, also those within subgraphs. It lasts while they stay in place.
class Layers {
 public:
  explicit Layers(Edit& edit);

  [[nodiscard]] std::optional<Linear> as_linear(const onnx::NodeProto& node) const;

  /// The product or 1 x 1 convolution that `output` shows the result of, and that as a `Linear`.
  [[nodiscard]] std::optional<std::pair<const onnx::NodeProto*, Linear>> last(
      std::string output) const;

 private:
  /// Follows a value back through transposes and conversions. Only the axes' sizes are left open.
  [[nodiscard]] std::optional<Linear> trace_weight(std::string value) const;

  const Initializers& initializers_;
  std::unordered_map<std::string, const onnx::NodeProto*> makers_;
};

}  // namespace syclone::interchange
