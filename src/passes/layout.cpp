#include <algorithm>
#include <ranges>

#include "ops/movement/view.hpp"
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
    const std::int64_t size =
        has_sizes && part.shape()[axis].is_constant() ? part.shape()[axis].value() : 1;
    if (!part.node().is_fixed()) balance += part.as<ops::Transpose>() != nullptr ? size : -size;
  }
  return balance > 0;
}

/// The transpose that the node's largest operands come from, or null. A broadcast operand has no
/// say while there is a whole one, which would otherwise have to be read against its grain.
const ops::Transpose* leading_transpose(const Site& site) {
  const auto& [op, inputs, type, stage, origin] = site.node();
  if (const auto axis = op->joined_axis(); axis && !is_mostly_transposed(site, *axis))
    return nullptr;
  std::vector<Value> candidates;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (op->shares_axes(index)) candidates.push_back(site.operands()[index]);
  }
  const auto is_whole = [&](Value operand) { return operand.shape() == site.node().type.shape; };
  const bool any_whole = std::ranges::any_of(candidates, is_whole);
  for (const Value operand : candidates) {
    const auto* transpose = operand.as<ops::Transpose>();
    if (transpose != nullptr && !operand.node().is_fixed() && operand.rank() == type.rank() &&
        (!any_whole || is_whole(operand))) {
      return transpose;
    }
  }
  return nullptr;
}

/// Merges axes before a transpose that keeps them together, as when an image becomes tokens.
Value sink_through_merge(Value x, const ir::Dims& shape) {
  const auto* transpose = x.as<ops::Transpose>();
  const std::int64_t lost = x.rank() - std::ssize(shape);
  if (transpose == nullptr || x.node().is_fixed() || lost <= 0) return {};
  const Axes& order = transpose->permutation;
  for (std::int64_t first = 0; first < std::ssize(shape); ++first) {
    const auto merged = std::span(order).subspan(first, lost + 1);
    if (!std::equal(shape.begin(), shape.begin() + first, x.shape().begin()) ||
        !std::equal(shape.begin() + first + 1, shape.end(), x.shape().begin() + first + lost + 1) ||
        !std::ranges::equal(merged, std::views::iota(merged.front(), merged.front() + lost + 1)) ||
        shape[first] != product(std::span(x.shape()).subspan(first, lost + 1))) {
      continue;
    }
    Axes rest = order;
    rest.erase(rest.begin() + first + 1, rest.begin() + first + lost + 1);
    for (std::int64_t& axis : rest) axis -= axis > merged.front() ? lost : 0;
    return ops::transpose(ops::merge(x.input(0), merged.front(), merged.back() + 1), rest);
  }
  return {};
}

}  // namespace

ir::Graph sink_transposes(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) -> Value {
    if (const auto* transpose = site.node().as<ops::Transpose>()) {
      return ops::transpose(site.operands().front(), transpose->permutation);
    }
    if (ops::is_reshaping(site.node()))
      return sink_through_merge(site.operands().front(), site.node().type.shape);
    const ops::Transpose* leader = leading_transpose(site);
    if (leader == nullptr) return {};
    const Axes back = inverse_permutation(leader->permutation);
    const ir::OpPtr op = site.node().op->permuted(back);
    if (op == nullptr) return {};

    std::vector<Value> operands;
    for (const Value operand : site.operands()) {
      const bool stays = !op->shares_axes(operands.size()) ||
                         (operand.scalar() && operand.rank() < std::ssize(back)) ||
                         operand.rank() == 0;
      operands.push_back(stays ? operand
                               : ops::transpose(ops::raise_rank(operand, std::ssize(back)), back));
    }
    return ops::transpose(operands.front().graph().add(op, operands), leader->permutation);
  });
}

}  // namespace syclone::passes
