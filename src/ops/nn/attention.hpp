// Attention as one op. The attention operators build it, and a pass finds its spelled-out form.
#pragma once

#include "ir/gradient.hpp"
#include "device/lowering.hpp"
#include "ops/kernels/attention.hpp"

namespace syclone::ops {

/// softmax(q k) v over the last two axes, as matrix products would compute it. Operands: q, k and
/// v, and then what there is of a bias and a mask, which broadcast against the scores. The
/// bias may be of a wider type than the others.
struct Attention final : ir::FusedOp {
  Attention(const Scoring& scoring, bool has_bias, bool has_mask)
      : scoring(scoring), has_bias(has_bias), has_mask(has_mask) {}

  static bool has_kernel(const Target& target, DType factor_type, const ir::Type& q,
                         const ir::Type& v);

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;
  [[nodiscard]] bool has_kernel(const ir::Fit& fit) const override {
    return has_kernel(fit.target, fit.factor_type, fit.operands[0], fit.operands[2]);
  }
  [[nodiscard]] int factors() const override { return 3; }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;

  Scoring scoring;
  bool has_bias;
  bool has_mask;
};

/// For each row of scores or of a bias, whether it has anything but minus infinity.
ir::Value is_any_visible(ir::Value scores);

/// The operands of a node that begins with attention's, ready to be bound. It lacks the output.
struct PendingAttention {
  /// `result` is the shape of attention's. `is_alone` says that on a GPU, each query has a
  /// work-group.
  PendingAttention(Lowering& lowering, const Attention& op, const Extents& result,
                   bool is_alone);
  AttentionProblem operator()(Binder& bind) const;

  AttentionProblem outline;
  std::vector<std::pair<AttentionProblem::Matrices AttentionProblem::*, View>> inputs;
};

/// Puts the queries outside the heads, where the next op of a transformer wants them. Grouped
/// heads have two axes.
View allocate_by_query(Emitter& emit, DType dtype, const Extents& shape,
                           bool is_grouped = false);

}  // namespace syclone::ops
