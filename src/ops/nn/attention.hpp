// Attention as one op. The attention operators build it, and a pass finds it in decomposed form.
#pragma once

#include "ir/gradient.hpp"
#include "ops/kernels/attention.hpp"

namespace syclone::ops {

/// softmax(q k) v over the last two axes, as matrix products would compute it. Operands: q, k and
/// v, and then what there is of a bias and a mask, which broadcast against the scores. The
/// bias may be of a wider type than the others.
struct Attention final : ir::FusedOp {
  Attention(const Scoring& scoring, bool has_bias, bool has_mask)
      : scoring(scoring), has_bias(has_bias), has_mask(has_mask) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] int factors() const override { return 3; }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;

  Scoring scoring;
  bool has_bias;
  bool has_mask;
};

/// Operands: attention's, and the seed. It gives the gradients of q, of k transposed, of v and of
/// the scores, all with the whole batch shape.
struct AttentionGradient final : ir::FusedOp {
  AttentionGradient(Attention forward, bool gives_scores)
      : forward(std::move(forward)), gives_scores(gives_scores) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] int factors() const override { return 3; }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  Attention forward;
  bool gives_scores;  ///< Whether the last result is needed. Only the composition computes it.
};

/// For each row of scores or of a bias, whether it has anything but minus infinity.
ir::Value is_any_visible(ir::Value scores);

}  // namespace syclone::ops
