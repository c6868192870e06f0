// A product with a matrix of weights, and all that a decoder does around it.
#pragma once

#include <optional>

#include "ops/kernels/epilogue.hpp"
#include "ops/linalg/quantized_weights.hpp"

namespace syclone::ops {

/// gate(norm(x) weights^T + bias) + residual, where all but the product may be left out.
struct Projection final : ir::FusedOp {
  /// With a gate, the weights' rows alternate in groups of this many between the gate's and those
  /// that it multiplies, so that a kernel has both at hand.
  static constexpr int gate_group = 32;

  /// The operands, in their order.
  struct Parts {
    ir::Value x;
    ir::Values weights;  ///< One matrix of floats, [n, k], or else those of `format`.
    ir::Value norm_scale{};
    ir::Value bias{};
    ir::Value residual{};
    /// An int64 for each row of x: which of `experts` matrices it meets. Those and their biases lie
    /// one after another.
    ir::Value choices{};
  };

  Projection(DType dtype, std::int64_t depth) : dtype(dtype), depth(depth) {}

  /// A node of this op.
  [[nodiscard]] ir::Value of(const Parts& parts) const;
  [[nodiscard]] Parts parts_in(std::span<const ir::Value> operands) const;

  /// The positions of the operands that may be left out.
  [[nodiscard]] std::size_t norm_scale_at() const {
    return 1 + (format ? format->operand_count() : 1);
  }
  [[nodiscard]] std::size_t bias_at() const { return norm_scale_at() + (has_norm ? 1 : 0); }
  [[nodiscard]] std::size_t residual_at() const { return bias_at() + (has_bias ? 1 : 0); }
  [[nodiscard]] std::size_t choices_at() const { return residual_at() + (has_residual ? 1 : 0); }
  [[nodiscard]] bool is_gated() const { return gate != Activation::Kind::none; }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  /// What a norm reads is a residual stream, which keeps its digits.
  [[nodiscard]] int factors() const override { return has_norm ? 0 : 1; }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;

  DType dtype;  ///< Of the result, and of x unless there is a norm.
  std::int64_t depth;
  std::optional<BlockFormat> format{};
  bool allows_int8 = false;  ///< x may be quantised too, in the same blocks.
  float epsilon = 0;         ///< Of the RMS norm.
  Activation::Kind gate = Activation::Kind::none;
  std::int64_t experts = 1;
  bool has_norm = false;
  bool has_bias = false;
  bool has_residual = false;
  bool has_choices = false;
};

/// The operands after the weights, which are dense, ready to be bound.
struct ProjectionExtras {
  /// With `residual_type`, the residual is converted to it.
  ProjectionExtras(const Projection& op, Lowering& lowering,
                   std::optional<DType> residual_type = {});

  std::optional<View> norm_scale;  ///< float32, as is the bias.
  std::optional<View> bias;
  std::optional<View> residual;
  std::optional<View> choices;
};

/// The address of what may be absent.
inline Source read_if(Binder& bind, const std::optional<View>& view) {
  return view ? bind.read(*view) : Source{};
}

}  // namespace syclone::ops
