// Attention as one op. The attention operators build it, and a pass finds it in decomposed form.
#pragma once

#include "ir/gradient.hpp"
#include "ops/kernels/attention.hpp"

namespace syclone::ops {

/// What attention may take beside a bias and a mask. Each is null or a vector.
struct AttentionExtras {
  /// How many keys there are, for each index of the first axis or for all. Those behind them may
  /// hold anything.
  ir::Value ends{};
  ir::Value starts{};  ///< The position of the first query, likewise. By default it is zero.
  ir::Value sinks{};   ///< The score of one more key that has no value, for each head.
};

/// softmax(q k) v over the last two axes, as matrix products would compute it. Operands: q, k and
/// v, then what there is of a bias and a mask, which broadcast against the scores, and of the
/// extras. The bias may be of a wider type than the others.
struct Attention final : ir::FusedOp {
  Attention(const Scoring& scoring, bool has_bias, bool has_mask)
      : scoring(scoring), has_bias(has_bias), has_mask(has_mask) {}

  /// A node of this op with other extras. `operands` are those before them.
  [[nodiscard]] ir::Value with(ir::Values operands, const AttentionExtras& extras) const;

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] int factors() const override { return 3; }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value padded(ir::Padding& padding) const override;

  [[nodiscard]] std::size_t first_extra() const {
    return 3 + (has_bias ? 1 : 0) + (has_mask ? 1 : 0);
  }
  /// Whether positions hide keys, and not only a mask.
  [[nodiscard]] bool has_ranges() const {
    return has_ends || scoring.is_causal || scoring.window >= 0;
  }

  Scoring scoring;
  bool has_bias;
  bool has_mask;
  bool has_ends = false;
  bool has_starts = false;
  bool has_sinks = false;
};

/// Operands: attention's, its result, and the seed. It gives the gradients of q, of k transposed,
/// of v and of the scores, all with the whole batch shape but for `sums_heads`.
struct AttentionGradient final : ir::FusedOp {
  AttentionGradient(Attention forward, bool gives_scores, bool sums_heads)
      : forward(std::move(forward)), gives_scores(gives_scores), sums_heads(sums_heads) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] int factors() const override { return 3; }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  Attention forward;
  bool gives_scores;  ///< Whether the last result is needed. Only the composition computes it.
  bool sums_heads;    ///< The last batch axis shares k and v, whose gradients are summed along it.
};

/// Whether its position lets each query see each key, shaped to broadcast against the scores. Null
/// if all see all. q and v have the scores' rank.
ir::Value keys_in_range(const Scoring& scoring, const AttentionExtras& extras, ir::Value q,
                        ir::Value v);

/// The softmax of `scores` beside each head's sink, which may be null.
ir::Value softmax_with_sinks(ir::Value scores, ir::Value sinks);

/// For each row of scores or of a bias, whether it has anything but minus infinity.
ir::Value is_any_visible(ir::Value scores);

}  // namespace syclone::ops
