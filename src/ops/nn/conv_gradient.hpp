// The gradients of a convolution.
#pragma once

#include <cstdint>

#include "device/lowerings.hpp"
#include "ops/nn/conv.hpp"

namespace syclone::ops {

/// Operands: the image, and the gradient of the convolution's result.
struct FilterGradient final : ir::Op {
  explicit FilterGradient(const Conv& conv) : conv(conv.sliding, conv.groups, {}) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] int factors() const override { return 2; }
  View lower(Lowering& lowering) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value decompose(ir::Value result) const override;

  /// Lowers it as a sum of outer products of the dense operands' pixels. Each tap of `window` may
  /// span several adjacent pixels.
  View correlate(Lowering& lowering, const View& image, const View& seed, const Window& window,
                 std::int64_t tap_pixels = 1) const;

  Conv conv;
};

/// A lowering for back ends to register. Outer products of single channels would waste their tiles,
/// so this one sums all of a depthwise filter's channels side by side.
bool is_depthwise_gradient(const FilterGradient& op, const Fit& fit);
View lower_depthwise_gradient(const FilterGradient& op, Lowering& lowering);

}  // namespace syclone::ops
