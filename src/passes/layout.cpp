#include <algorithm>

#include "ops/view.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

/// Whether most of a concatenation comes from transposes. A long cache must not be turned around
/// for the sake of one new row.
bool is_mostly_transposed(const Site& site, std::int64_t axis) {
  const bool has_sizes = site.node().type.shape[axis].is_constant();
  std::int64_t balance = 0;
  for (const Value part : site.operands()) {
    const std::int64_t size = has_sizes && part.shape()[axis].is_constant() ? part.shape()[axis].value() : 1;
    if (!part.node().is_fixed()) balance += part.as<ops::Transpose>() != nullptr ? size : -size;
  }
  return balance > 0;
}

/// The transpose that the node's largest operands come from, or null. A broadcast operand has no
/// say while there is a whole one, which would otherwise have to be read against its grain.
const ops::Transpose* leading_transpose(const Site& site) {
  const auto& [op, inputs, type, stage, origin] = site.node();
  if (const auto axis = op->joined_axis(); axis && !is_mostly_transposed(site, *axis)) return nullptr;
  std::vector<Value> candidates;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (op->shares_axes(index)) candidates.push_back(site.operands()[index]);
  }
  const auto is_whole = [&](Value operand) { return operand.shape() == site.node().type.shape; };
  const bool any_whole = std::ranges::any_of(candidates, is_whole);
  for (const Value operand : candidates) {
    const auto* transpose = operand.as<ops::Transpose>();
    if (transpose != nullptr && !operand.node().is_fixed() && operand.rank() == type.rank() && (!any_whole || is_whole(operand))) {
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
      const bool stays = !op->shares_axes(operands.size()) || (operand.scalar() && operand.rank() < std::ssize(back)) || operand.rank() == 0;
      operands.push_back(
          stays ? operand : ops::transpose(ops::raise_rank(operand, std::ssize(back)), back));
    }
    return ops::transpose(operands.front().graph().add(op, operands), leader->permutation);
  });
}

}  // namespace syclone::passes
