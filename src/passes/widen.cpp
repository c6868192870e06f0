// Keeps the statistics of a 16-bit model in float32. Squares and their sums leave the range of
// float16 at ordinary magnitudes, and a rounded mean spoils the differences from it.
#include <algorithm>
#include <vector>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/retype.hpp"
#include "ops/reduce/statistics.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "passes/storage.hpp"

namespace syclone::passes {
namespace {

using ir::NodeId;

bool is_map(const ir::Node& node) { return node.as<ops::Elementwise>() != nullptr; }

bool is_power(const ir::Node& node) {
  const auto* op = node.as<ops::Elementwise>();
  return op != nullptr &&
         (op->fn == Fn::pow || (op->fn == Fn::mul && node.inputs[0] == node.inputs[1]));
}

bool is_factor(const ir::Node& user, std::size_t operand) {
  return static_cast<int>(operand) < user.op->factors();
}

/// Whether a node can run in float32 just by being given operands of that type. Products keep
/// their speed, and the fused ops compute in float32 anyway. A cast to 16 bits is meant to round.
bool can_widen(const ir::Graph& graph, const ir::Node& node) {
  const auto has_its_type = [&](NodeId id) { return graph[id].type.dtype == node.type.dtype; };
  return is_half(node.type.dtype) && node.op->factors() == 0 && node.type.items.empty() &&
         node.as<ir::FusedOp>() == nullptr && node.as<ir::Item>() == nullptr &&
         std::ranges::any_of(node.inputs, has_its_type);
}

/// The 16-bit values to keep in float32: powers, sums and their terms, and what follows from those.
std::vector<bool> find_wide(const ir::Graph& graph) {
  std::vector<bool> is_term(graph.size());       // Of a sum, and nothing else.
  std::vector<bool> is_read_wide(graph.size());  // Not just by products, and as an output.
  const std::vector<int> uses = graph.use_counts();
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (uses[id] == 0) continue;
    const bool moves = node.op->only_moves();
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (node.op->role(operand) != ir::Role::data) continue;
      if (moves ? is_term[id] : ops::is_sum(node))
        is_term[node.inputs[operand]] = uses[node.inputs[operand]] == 1;
      if (moves ? is_read_wide[id] : !is_factor(node, operand))
        is_read_wide[node.inputs[operand]] = true;
    }
  }

  std::vector<bool> is_wide(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (!is_half(node.type.dtype)) continue;
    const bool starts = is_power(node) || ops::is_sum(node) || (is_term[id] && is_map(node));
    const bool follows =
        std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return is_wide[input]; });
    is_wide[id] =
        node.as<ops::Retype>() != nullptr || multiplies_by_itself(graph, node) ||
        ((starts || follows) && can_widen(graph, node) && (is_map(node) || is_read_wide[id]));
  }
  return is_wide;
}

/// A 16-bit operand as float32. A cast costs nothing in a chain, and elsewhere would be a copy.
Value widen_operand(Value x, bool joins_chain) {
  if (const auto number = x.scalar(); number && x.rank() == 0)
    return x.graph().scalar(*number, DType::float32);
  return joins_chain && !x.node().is_fixed() ? ops::cast(x, DType::float32)
                                             : ops::retype(x, DType::float32);
}

}  // namespace

ir::Graph widen_statistics(const ir::Graph& graph) {
  const std::vector<bool> is_wide = find_wide(graph);
  std::vector<Value> wide(graph.size());
  return rewrite(graph, [&](const Site& site) -> Value {
    const ir::Node& node = site.node();
    const DType dtype = node.type.dtype;
    const auto* map = node.as<ops::Elementwise>();
    const auto keep_wide = [&](Value value) {
      wide[site.id()] = value;
      return is_map(value.node()) ? ops::cast(value, dtype) : ops::retype(value, dtype);
    };
    if (node.as<ops::Retype>() != nullptr && is_half(dtype)) return keep_wide(site.operands()[0]);
    if (map != nullptr && map->fn == Fn::identity)
      return wide[node.inputs[0]] ? ops::cast(wide[node.inputs[0]], dtype) : Value();

    const bool widens = is_wide[site.id()] && can_widen(graph, node);
    ir::Values operands = site.operands();
    for (std::size_t index = 0; index < operands.size(); ++index) {
      Value& operand = operands[index];
      const Value held = wide[node.inputs[index]];
      if (node.op->role(index) != ir::Role::data) {
        if (held) operand = held;
      } else if (widens && operand.dtype() == dtype) {
        operand = held ? held : widen_operand(operand, map != nullptr);
      } else if (held && !node.op->only_moves() && !is_factor(node, index)) {
        operand = ops::retype(held, operand.dtype());
      }
    }
    if (operands.empty()) return {};
    if (widens && map != nullptr) return keep_wide(ops::apply(map->fn, operands));
    const Value result = operands.front().graph().add(node.op, operands);
    if (widens) return keep_wide(ops::retype(result, DType::float32));
    if (is_wide[site.id()]) wide[site.id()] = ops::retype(result, DType::float32);
    return result;
  });
}

}  // namespace syclone::passes
