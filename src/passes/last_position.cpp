// A prompt needs logits for its last token alone, and so the end of the last layer too.
#include "ops/build.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/projection.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/nn/rms_norm.hpp"
#include "passes/passes.hpp"

namespace syclone::passes {
namespace {

using ir::Value;

/// Whether an operand of a node of three axes has the positions too.
bool has_positions(Value operand, Value result) {
  return operand.rank() == 3 && operand.shape()[1] == result.shape()[1];
}

/// Whether each position of a node comes from the same position of the operands that have them.
bool is_positionwise(Value value) {
  if (value.rank() != 3 || value.node().is_fixed()) return false;
  const ir::Values operands = value.inputs();
  if (value.as<ops::Elementwise>() != nullptr) {
    return std::ranges::all_of(operands, [&](Value x) {
      return has_positions(x, value) || x.rank() < 2 || x.shape().end()[-2] == 1;
    });
  }
  if (value.as<ops::MatMul>() != nullptr) return operands.size() == 2 && operands[1].rank() == 2;
  return value.as<ops::Projection>() != nullptr || value.as<ops::RmsNorm>() != nullptr ||
         value.as<ops::Normalize>() != nullptr;
}

}  // namespace

Value last_position(Value value, const ir::Values& kept) {
  ir::Graph& graph = value.graph();
  const ir::NodeId size = graph.size();
  std::vector<bool> needs_last(size);
  std::vector<bool> needs_all(size);
  needs_last[value.id()] = true;
  for (const Value other : kept) needs_all[other.id()] = true;
  for (ir::NodeId id = size - 1; id >= 0; --id) {
    const Value node(graph, id);
    if (!needs_last[id] && !needs_all[id]) continue;
    if (!is_positionwise(node)) needs_all[id] = true;
    for (const Value operand : node.inputs())
      (needs_all[id] || !has_positions(operand, node) ? needs_all : needs_last)[operand.id()] =
          true;
  }

  ir::Values lasts(size);
  for (ir::NodeId id = 0; id < size; ++id) {
    const Value node(graph, id);
    if (!needs_last[id]) continue;
    graph.set_origin(graph[id].origin);
    if (needs_all[id]) {
      lasts[id] = ops::narrow(node, 1, -1, max_elements);
      continue;
    }
    ir::Values operands = node.inputs();
    for (Value& operand : operands)
      operand = has_positions(operand, node) ? lasts[operand.id()] : operand;
    lasts[id] = graph.add(graph[id].op, operands);
  }
  return lasts[value.id()];
}

}  // namespace syclone::passes
