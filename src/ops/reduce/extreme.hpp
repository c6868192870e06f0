#pragma once

#include "ir/graph.hpp"
#include "ops/kernels/function.hpp"

namespace syclone::ops {

/// The first or last position of the `maximum` or `minimum` along an axis, which stays with an
/// extent of one. NaN is extreme.
struct ExtremePosition final : ir::FusedOp {
  ExtremePosition(Fn fn, std::int64_t axis, bool last) : fn(fn), axis(axis), last(last) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Value batched(const ir::Batching& batch) const override;
  [[nodiscard]] ir::Value padded(ir::Padding& padding) const override;
  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override;
  [[nodiscard]] bool only_chooses() const override { return true; }

  Fn fn;
  std::int64_t axis;
  bool last;
};

}  // namespace syclone::ops
