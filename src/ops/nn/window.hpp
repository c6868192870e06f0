// What convolution and pooling have in common: sliding a window over a channels-last image.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/registry.hpp"
#include "ops/kernels/window.hpp"
#include "ops/linalg/product.hpp"

namespace syclone::ops {

/// ONNX's attributes for a window.
class Sliding {
 public:
  struct Axis {
    std::int64_t kernel;
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    std::int64_t before = 0;  ///< Zero where the padding follows from the image's size.
    std::int64_t after = 0;

    [[nodiscard]] std::int64_t span() const { return (kernel - 1) * dilation + 1; }
  };

  Sliding(const ir::Call& call, const ir::Dims& kernel);
  explicit Sliding(std::vector<Axis> axes) : axes_(std::move(axes)) {}

  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }
  [[nodiscard]] bool has_own_padding() const { return padding_ == Padding::given; }
  [[nodiscard]] std::int64_t taps() const;
  [[nodiscard]] ir::Attributes attributes() const;

  /// The padding before an axis, and on both its sides, given its sizes as vectors of one.
  [[nodiscard]] ir::Value lead(std::int64_t index, ir::Value input, ir::Value output) const;
  [[nodiscard]] ir::Value padding(std::int64_t index, ir::Value input, ir::Value output) const;

  /// The result's shape for an image of the shape [batch, spatial..., channels].
  [[nodiscard]] ir::Dims result_shape(const ir::Dims& image, const ir::Dim& channels) const;
  [[nodiscard]] Window window(const Shape& image) const;

  /// Whether each output pixel depends on the input pixel in its own place alone.
  [[nodiscard]] bool is_pointwise() const;

 private:
  enum class Padding : std::uint8_t { given, same_upper, same_lower };

  [[nodiscard]] ir::Dim output_extent(const Axis& axis, const ir::Dim& input) const;

  std::vector<Axis> axes_;
  Padding padding_ = Padding::given;
  bool round_up_ = false;
};

/// Pools the first operand or, given `weights` of the shape [tap, channel], convolves it depthwise.
View launch_stencil(Lowering& lowering, StencilProblem::Kind kind, const Window& window,
                    const std::optional<View>& weights = std::nullopt,
                    const EpilogueSpec& epilogue = {});

/// The arguments of `launch_stencil`.
struct StencilSpec {
  StencilProblem::Kind kind;
  Window window;
  std::optional<View> weights;
  EpilogueSpec epilogue;
};

/// A node's stencil with its operands and result, ready to be bound.
struct PendingStencil {
  /// With `float_type`, the image and any residual are converted to it.
  PendingStencil(Lowering& lowering, const StencilSpec& spec,
                 std::optional<DType> float_type = std::nullopt);
  StencilProblem operator()(Binder& bind) const;
  [[nodiscard]] Work work() const;

  View input;
  std::optional<View> weights;
  PendingEpilogue epilogue;
  View result;
  StencilProblem outline;
};

/// Gives the result. It is asked for stencils that compute in float.
extern Hook<std::optional<View>(Lowering&, const StencilSpec&)> tuned_stencil;

/// Whether it takes the maxima of windows that all meet the image.
bool takes_maxima(const ir::Node& node);

/// For each window over an image and each of its taps, the position in that image, or -1 in the
/// padding. With `counts_padding` the declared padding is part of the image.
ir::Value window_pixels(ir::Value image, const Sliding& sliding, bool counts_padding = false);

/// [batch, window, tap, channel], with `filler` in the padding.
ir::Value gather_windows(ir::Value image, const Sliding& sliding, double filler);

/// Copies the image with its last `count` spatial axes padded, and takes that padding off `window`.
View write_padding(Emitter& emit, const View& image, Window& window, std::int64_t count,
                   const View& filler);

}  // namespace syclone::ops
