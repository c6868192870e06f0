// What convolution and pooling have in common: sliding a window over a channels-last image.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/registry.hpp"
#include "kernels/window.hpp"
#include "ops/product.hpp"

namespace syclone::ops {

/// ONNX's attributes for a window.
class Sliding {
 public:
  Sliding(const ir::Call& call, const ir::Dims& kernel);

  /// The result's shape for an image of the shape [batch, spatial..., channels].
  [[nodiscard]] ir::Dims result_shape(const ir::Dims& image, const ir::Dim& channels) const;
  [[nodiscard]] Window window(const Shape& image) const;

  /// Whether each output pixel depends on the input pixel in its own place alone.
  [[nodiscard]] bool is_pointwise() const;

 private:
  enum class Padding : std::uint8_t { given, same_upper, same_lower };

  struct Axis {
    std::int64_t kernel;
    std::int64_t stride;
    std::int64_t dilation;
    std::int64_t before;
    std::int64_t after;

    [[nodiscard]] std::int64_t span() const { return (kernel - 1) * dilation + 1; }
  };

  [[nodiscard]] ir::Dim output_extent(const Axis& axis, const ir::Dim& input) const;

  std::vector<Axis> axes_;
  Padding padding_ = Padding::given;
  bool round_up_;
};

/// Pools the first operand or, given `weights` of the shape [tap, channel], convolves it depthwise.
ir::View launch_stencil(ir::Lowering& lowering, StencilProblem::Kind kind, const Window& window,
                        const std::optional<ir::View>& weights = std::nullopt,
                        const Tail& tail = {});

}  // namespace syclone::ops
