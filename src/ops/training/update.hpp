// Ops that change a graph's inputs in place, for training. Their results are only tokens, which
// keep them alive and in order. Whoever adds one sees to it that nothing reads those inputs later.
#pragma once

#include <cstdint>

#include "ir/graph.hpp"
#include "ops/training/portable/update.hpp"

namespace syclone::ops {

using portable::UpdateRule;

/// Adds a gradient to a sum: see `portable::Deposit`. Operands: the gradient, the controls, one or
/// two sums, and an alarm. The sums are dense inputs, of which it changes as many elements as the
/// gradient has, from `offset` on. With one sum, each step starts it anew.
struct Deposit final : ir::Op {
  explicit Deposit(std::int64_t offset) : offset(offset) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;

  std::int64_t offset;
};

/// Operands: the rule's controls, and then for each variable its gradient, itself and its states.
struct Updates final : ir::Op {
  explicit Updates(const UpdateRule& rule) : rule(rule) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[2].dtype, {}};
  }
  View lower(Lowering& lowering) const override;

  UpdateRule rule;
};

/// `x`, once `others` have been computed.
ir::Value after(ir::Value x, const ir::Values& others);

/// The scalar `x` as a float32, or NaN if the run has met bad data so far.
ir::Value unless_faulted(ir::Value x);

/// Sets an element of the int32 input `flags` to one, once the updates of one variable are done.
ir::Value announce(ir::Value flags, std::int64_t index, const ir::Values& updates);

}  // namespace syclone::ops
