// Makes one product of those that share their left factor, such as attention's three. On a GPU,
// launches are dear and a small product leaves most of the device idle.
#include <algorithm>
#include <map>
#include <tuple>

#include "backends/gpu/kernel_set.hpp"
#include "ops/build.hpp"
#include "ops/linalg/matmul.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "passes/storage.hpp"

namespace syclone::gpu {
namespace {

using ir::NodeId;
using ir::Value;

/// For each product that can be merged, all those that it can be merged with, itself included. They
/// have weights on the right, the same left factor, zero point and scale, and at most a bias.
std::map<NodeId, std::vector<NodeId>> find_siblings(const ir::Graph& graph) {
  std::map<std::tuple<NodeId, float, bool, DType, double>, std::vector<NodeId>> families;
  const std::vector<int> uses = graph.use_counts();
  // A backward pass would need the parts too, and so another copy of the weights.
  const std::vector<bool> is_read_both_ways = passes::find_read_both_ways(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    const auto* product = node.as<ops::MatMul>();
    if (product == nullptr || uses[id] == 0 || node.is_fixed() || !is_float(node.type.dtype))
      continue;
    const ops::EpilogueSpec& epilogue = product->epilogue;
    const ir::Type& right = graph[node.inputs[1]].type;
    // Parts that begin at multiples of eight columns stay aligned.
    const bool fits = right.rank() == 2 && all_constant(right.shape) &&
                      right.shape[1].value() % 8 == 0 &&
                      std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                                  [&](NodeId input) { return graph[input].is_fixed(); });
    const auto zero_point = epilogue.quantization ? graph[node.inputs[2]].scalar() : 0;
    if (fits && zero_point && !is_read_both_ways[node.inputs[1]] && !epilogue.has_residual &&
        epilogue.activation.kind == Activation::Kind::none)
      families[{node.inputs[0], epilogue.scale, epilogue.has_bias, right.dtype, *zero_point}]
          .push_back(id);
  }
  std::map<NodeId, std::vector<NodeId>> siblings;
  for (const auto& [common, members] : families) {
    std::int64_t elements = 0;
    for (const NodeId id : members)
      elements += product(graph[graph[id].inputs[1]].type.shape).value();
    constexpr std::size_t most = 8;
    if (members.size() < 2 || members.size() > most || elements > max_elements) continue;
    for (const NodeId id : members) siblings[id] = members;
  }
  return siblings;
}

ir::Graph merge_sibling_products(const ir::Graph& graph, Precision /*precision*/) {
  const auto siblings = find_siblings(graph);
  std::map<NodeId, Value> merged;
  return passes::rewrite(graph, [&](const passes::Site& site) -> Value {
    const auto found = siblings.find(site.id());
    if (found == siblings.end()) return {};
    const std::vector<NodeId>& members = found->second;
    Value& whole = merged[members.front()];
    if (!whole) {
      std::vector<Value> operands{site.operands().front()};
      for (std::size_t operand = 1; operand < site.operands().size(); ++operand) {
        std::vector<Value> parts;
        for (const NodeId id : members) parts.push_back(site.image(graph[id].inputs[operand]));
        operands.push_back(parts.front().rank() == 0 ? parts.front() : ops::join(parts, -1));
      }
      whole = operands.front().graph().add(site.node().op, operands);
    }
    std::int64_t start = 0;
    for (const NodeId id : members)
      start += id < site.id() ? graph[id].type.shape.back().value() : 0;
    return ops::narrow(whole, -1, start, start + site.node().type.shape.back().value());
  });
}

[[maybe_unused]] const bool has_sibling_pass =
    passes::add_pass(kernels, passes::Slot::after_epilogues, merge_sibling_products);

}  // namespace
}  // namespace syclone::gpu
