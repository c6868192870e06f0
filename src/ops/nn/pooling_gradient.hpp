// The gradients of pooling and of depthwise convolution.
#pragma once

#include <optional>
#include <span>

#include "device/hook.hpp"
#include "device/lowerings.hpp"
#include "ops/nn/window.hpp"

namespace syclone::ops {

/// Operands: the seed, the image's shape, and for a maximum the image, or for weights those as
/// [tap, channel].
struct PoolingGradient final : ir::FusedOp {
  using Kind = StencilProblem::Kind;

  PoolingGradient(Kind kind, Sliding sliding) : kind(kind), sliding(std::move(sliding)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[1].integers()};
  }
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 1 ? ir::Role::integers : ir::Role::data;
  }
  [[nodiscard]] bool keeps_magnitude() const override { return kind != Kind::weighted; }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  Kind kind;
  Sliding sliding;
};

/// A node's dense operands and its result, ready to be bound.
struct PendingPoolingGradient {
  /// The largest windows that it describes. The position of a maximum must fit a byte.
  static constexpr int max_taps = 1024;
  static constexpr int max_taps_of_maximum = 256;

  /// Whether it can describe this case for a kernel that computes in float.
  static bool supports(const PoolingGradient& op, const Fit& fit);

  /// With `input_type`, the seed and the image are converted to it.
  PendingPoolingGradient(const PoolingGradient& op, Lowering& lowering,
                         std::optional<DType> input_type = {});

  /// Its input is the seed. The caller binds the image.
  StencilProblem operator()(Binder& bind) const;

  StencilProblem::Kind kind;
  View seed;
  std::optional<View> image;
  std::optional<View> weights;
  View result;
  Window window;
};

/// The gradient of the channels-last `image`, given that of a stencil's result. A `weighted` one
/// has a depthwise convolution's `filter`.
ir::Value spread(StencilProblem::Kind kind, const Sliding& sliding, ir::Value seed, ir::Value image,
                 ir::Value filter = {});

/// Gives [tap, channel] in float32, for a dense image and seed.
View launch_depthwise_filter_gradient(Emitter& emit, const View& image, const View& seed,
                                      const Window& window);

/// Gives that as [part, tap, channel], which remain to be added up.
extern Hook<std::optional<View>(Emitter&, const View& image, const View& seed, const Window&)>
    tuned_tap_sums;

}  // namespace syclone::ops
