// Normalising by the root mean square, as today's language models do.
#pragma once

#include <optional>

#include "device/lowering.hpp"
#include "ir/padding.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone::ops {

/// x / sqrt(mean(x^2) + epsilon) * scale + residual, along the last axis. Operands: x, the scale as
/// a vector, and perhaps a residual of the result's shape. The first two may be of any float type.
struct RmsNorm final : ir::FusedOp {
  RmsNorm(float epsilon, DType dtype) : epsilon(epsilon), dtype(dtype) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value padded(ir::Padding& padding) const override { return padding.by_rows(); }

  float epsilon;
  DType dtype;  ///< Of the result.
};

inline ir::Value rms_norm(ir::Value x, ir::Value scale, float epsilon) {
  return ir::make<RmsNorm>({x, scale}, epsilon, scale.dtype());
}

/// Dense operands and a dense result, ready to be bound. The scale is float32.
struct PendingRmsNorm {
  /// With `type`, the rows and the residual are converted to it.
  static PendingRmsNorm of(const RmsNorm& op, Lowering& lowering, std::optional<DType> type = {});

  RmsNormProblem operator()(Binder& bind) const;

  float epsilon;
  View input;
  View scale;
  std::optional<View> residual;
  View result;
};

}  // namespace syclone::ops
