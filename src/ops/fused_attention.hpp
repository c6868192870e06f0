// Attention as one op, which a pass puts in the place of its spelled-out form.
#pragma once

#include "graph/graph.hpp"
#include "kernels/attention.hpp"

namespace syclone::ops {

/// softmax(q k) v over the last two axes, as matrix products would compute it. Operands: q, k and
/// v, and then what there is of a bias and a mask, which broadcast against the scores.
struct Attention final : ir::Op {
  Attention(const Scoring& scoring, bool has_bias, bool has_mask)
      : scoring(scoring), has_bias(has_bias), has_mask(has_mask) {}

  static bool has_kernel(const Target& target, DType factor_type, const ir::Type& q,
                         const ir::Type& v);

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  ir::View lower(ir::Lowering& lowering) const override;

  Scoring scoring;
  bool has_bias;
  bool has_mask;
};

}  // namespace syclone::ops
