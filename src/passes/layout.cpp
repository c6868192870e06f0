#include <algorithm>

#include "ops/view.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

/// The transpose that the node's largest operands come from, or null. A broadcast operand has no
/// say while there is a whole one, which would otherwise have to be read against its grain.
const ops::Transpose* leading_transpose(const Site& site) {
  const ir::Type& type = site.node().type;
  const auto is_whole = [&](Value operand) { return operand.shape() == type.shape; };
  const bool any_whole = std::ranges::any_of(site.operands(), is_whole);
  for (const Value operand : site.operands()) {
    const auto* transpose = operand.as<ops::Transpose>();
    if (transpose != nullptr && !operand.node().is_fixed() && operand.rank() == type.rank() &&
        (!any_whole || is_whole(operand))) {
      return transpose;
    }
  }
  return nullptr;
}

}  // namespace

ir::Graph sink_transposes(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) -> Value {
    if (const auto* transpose = site.node().as<ops::Transpose>()) {
      return ops::transpose(site.operands().front(), transpose->permutation);
    }
    const ops::Transpose* leader = leading_transpose(site);
    if (leader == nullptr) return {};
    const Axes back = inverse_permutation(leader->permutation);
    const ir::OpPtr op = site.node().op->permuted(back);
    if (op == nullptr) return {};

    std::vector<Value> operands;
    for (const Value operand : site.operands()) {
      const bool is_number = operand.scalar() && operand.rank() < std::ssize(back);
      operands.push_back(
          is_number ? operand : ops::transpose(ops::raise_rank(operand, std::ssize(back)), back));
    }
    return ops::transpose(operands.front().graph().add(op, operands), leader->permutation);
  });
}

}  // namespace syclone::passes
