// The cross-entropy over many classes, whose probabilities are never stored.
#pragma once

#include "ir/gradient.hpp"

namespace syclone::ops {

/// Operands: float32 logits as [row, class], and each row's class as a float32 column, which must
/// be in range. Gives three columns.
struct CrossEntropy final : ir::FusedOp {
  /// The last two are each row's greatest logit, and the logarithm of the sum of exp(x - top).
  enum Result : std::uint8_t { loss, top, log_total };

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
};

}  // namespace syclone::ops
