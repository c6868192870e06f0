#include <algorithm>
#include <vector>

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

/// Adjacent axes of a reshape's operand, and the result's axes that they become.
struct AxisGroup {
  Axes from;  ///< As the operand lies before its transpose, and without those of size one.
  Axes to;
  std::int64_t place = -1;  ///< Where the longest of `from` lies.
};

/// The smallest such groups. A batch of one is a group, and other axes of one join the next.
std::vector<AxisGroup> group_axes(const ir::Dims& from, const Axes& order, const ir::Dims& to) {
  std::vector<AxisGroup> groups(1);
  std::int64_t taken = 0;
  for (std::int64_t axis = 0; axis < std::ssize(to); ++axis) {
    AxisGroup& group = groups.back();
    group.to.push_back(axis);
    if (to[axis] == 1 && axis > 0) continue;
    const ir::Dim size = product(std::span(to).first(axis + 1));
    std::int64_t end = taken;
    while (end <= std::ssize(from) && product(std::span(from).first(end)) != size) ++end;
    if (end > std::ssize(from)) continue;
    for (ir::Dim longest = 0; taken < end; ++taken) {
      if (from[taken] == 1) continue;
      group.from.push_back(order[taken]);
      if (longest.is_constant() && !(longest - from[taken]).is_nonnegative()) {
        longest = from[taken];
        group.place = order[taken];
      }
    }
    groups.emplace_back();
  }
  const Axes rest = groups.back().to;
  groups.pop_back();
  if (groups.empty() || product(std::span(from).subspan(taken)) != 1) return {};
  groups.back().to.insert(groups.back().to.end(), rest.begin(), rest.end());
  return groups;
}

/// Reshapes before a transpose where that moves no data, as when an image becomes tokens. A reshape
/// that must copy, as in a shuffle of channels or pixels, leaves an image channels-last.
Value sink_through_reshape(Value x, const ir::Dims& shape) {
  while (ops::is_reshaping(x.node())) x = x.input(0);
  const auto* transpose = x.as<ops::Transpose>();
  if (transpose == nullptr || x.node().is_fixed() || !ops::can_reshape_to(shape)) return {};
  std::vector<AxisGroup> groups = group_axes(x.shape(), transpose->permutation, shape);
  if (groups.empty()) return {};
  std::ranges::stable_sort(groups, {}, &AxisGroup::place);
  Axes from;
  Axes to;
  for (const AxisGroup& group : groups) {
    from.insert(from.end(), group.from.begin(), group.from.end());
    to.insert(to.end(), group.to.begin(), group.to.end());
  }
  Value source = x.input(0);
  if (!std::ranges::is_sorted(from)) {
    if (to != Axes{0, 2, 3, 1}) return {};
    for (const std::int64_t axis : all_axes(source.rank())) {
      if (source.shape()[axis] == 1) from.push_back(axis);
    }
    source = ops::transpose(source, from);
  }
  return ops::transpose(ops::reshape_exactly(source, permute(shape, to)), inverse_permutation(to));
}

}  // namespace

ir::Graph sink_transposes(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) -> Value {
    if (const auto* transpose = site.node().as<ops::Transpose>()) {
      return ops::transpose(site.operands().front(), transpose->permutation);
    }
    if (ops::is_reshaping(site.node()))
      return sink_through_reshape(site.operands().front(), site.node().type.shape);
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
