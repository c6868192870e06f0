#pragma once

#include <span>

#include "ir/batching.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone::ops {

/// Along the last axis. A layer norm also takes a scale and a bias, both vectors of that length.
struct Normalize final : ir::FusedOp {
  using Kind = NormalizeProblem::Kind;

  Normalize(Kind kind, float epsilon) : kind(kind), epsilon(epsilon) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] bool has_kernel(const ir::Fit& fit) const override;
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  View lower(Lowering& lowering) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value decompose(ir::Value result) const override;
  [[nodiscard]] ir::Value batched(const ir::Batching& batch) const override {
    return kind == Kind::layer_norm ? ir::Value() : batch.as_it_is();
  }

  Kind kind;
  float epsilon;
};

ir::Value softmax_gradient(ir::Value result, ir::Value seed);

/// A vector with one element per channel, shaped to broadcast over an image of this rank.
ir::Value per_channel(ir::Value vector, std::int64_t rank);

}  // namespace syclone::ops
