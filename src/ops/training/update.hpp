// Ops that change a graph's inputs in place, for training. Their results are only tokens, which
// keep them alive and in order. Whoever adds one sees to it that nothing reads those inputs later.
#pragma once

#include <cstdint>

#include "ir/graph.hpp"
#include "ops/training/portable/update.hpp"

namespace syclone::ops {

using portable::UpdateRule;

/// Operands: the gradient, the rule's controls, the variable, and the rule's states. The variable
/// is a dense input, of which it changes as many elements as the gradient has, from `offset` on.
///
/// To accumulate, the variable and one state are the two sums, and an alarm comes last. Without
/// that state each step starts the sum anew.
struct Update final : ir::Op {
  explicit Update(const UpdateRule& rule, std::int64_t offset = 0) : rule(rule), offset(offset) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;

  UpdateRule rule;
  std::int64_t offset;
};

/// `x`, once `others` have been computed.
ir::Value after(ir::Value x, const ir::Values& others);

/// The scalar `x` as a float32, or NaN if the run has met bad data so far.
ir::Value unless_faulted(ir::Value x);

/// Sets an element of the int32 input `flags` to one, once the updates of one variable are done.
ir::Value announce(ir::Value flags, std::int64_t index, const ir::Values& updates);

}  // namespace syclone::ops
