// Softmax and layer norm, and their gradients.
#pragma once

#include <optional>
#include <span>

#include "device/lowering.hpp"
#include "ir/batching.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone::ops {

/// Along the last axis. A layer norm also takes a scale and a bias, both vectors of that length.
struct Normalize final : ir::FusedOp {
  using Kind = NormalizeProblem::Kind;

  Normalize(Kind kind, float epsilon) : kind(kind), epsilon(epsilon) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value decompose(ir::Value result) const override;
  [[nodiscard]] ir::Value batched(const ir::Batching& batch) const override {
    return kind == Kind::layer_norm ? ir::Value() : batch.as_it_is();
  }

  [[nodiscard]] ir::Value padded(ir::Padding& padding) const override;
  [[nodiscard]] bool keeps_magnitude() const override { return kind == Kind::layer_norm; }

  /// The kernels' problem for rows of this shape, without addresses.
  [[nodiscard]] NormalizeProblem outline(const Extents& shape) const;

  Kind kind;
  float epsilon;
};

/// Operands: a softmax's result or a layer norm's operand, the seed, and a layer norm's scale.
struct NormalizeGradient final : ir::FusedOp {
  explicit NormalizeGradient(Normalize forward) : forward(std::move(forward)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  Normalize forward;
};

/// All gradients of a layer norm or an RMS norm. Operands: its operand, the seed, its scale, and
/// perhaps an addend for the first result.
struct NormGradient final : ir::FusedOp {
  /// The last is the first summed over its rows, which is the gradient of a bias before the norm.
  enum Result : std::uint8_t { of_input, of_scale, of_bias, input_sums };

  NormGradient(bool centres, float epsilon) : centres(centres), epsilon(epsilon) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  bool centres;  ///< It is a layer norm's.
  float epsilon;
};

/// Gives a mean of zero and a variance of one over some axes, as an instance norm does.
struct Standardize final : ir::FusedOp {
  Standardize(Axes axes, float epsilon) : axes(std::move(axes)), epsilon(epsilon) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override;

  /// The other axes, and then its own.
  [[nodiscard]] Axes as_rows(std::int64_t rank) const;

  Axes axes;  ///< In ascending order.
  float epsilon;
};

/// A node's dense operands and its result, ready to be bound.
struct PendingNormalize {
  /// With `input_type`, the rows are converted to it.
  PendingNormalize(const Normalize& op, Lowering& lowering, std::optional<DType> input_type = {});
  NormalizeProblem operator()(Binder& bind) const;

  NormalizeProblem outline;
  View input;
  std::optional<View> scale;
  std::optional<View> bias;
  View result;
};

/// The same for the gradient.
struct PendingNormalizeGradient {
  PendingNormalizeGradient(const NormalizeGradient& op, Lowering& lowering,
                           std::optional<DType> input_type = {});
  NormalizeGradientProblem operator()(Binder& bind) const;

  NormalizeProblem outline;
  View input;
  View seed;
  std::optional<View> scale;
  View result;
};

ir::Value softmax_gradient(ir::Value result, ir::Value seed);

/// A vector with one element per channel, shaped to broadcast over an image of this rank.
ir::Value per_channel(ir::Value vector, std::int64_t rank);

}  // namespace syclone::ops
