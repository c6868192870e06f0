#include "train/rewrites/siblings.hpp"

#include <map>
#include <tuple>

#include "ops/build.hpp"
#include "ops/linalg/matmul.hpp"
#include "passes/rewrite.hpp"

namespace syclone::train {
namespace {

using ir::NodeId;

struct Sibling {
  NodeId weight;
  std::optional<NodeId> bias;
  NodeId result;  ///< With the bias.
};

constexpr std::size_t max_siblings = 4;

using Family = std::vector<Sibling>;

/// By the left factor, the scale, and whether the weights are transposed and have biases.
std::map<std::tuple<NodeId, float, bool, bool>, Family> find_families(
    const ir::Graph& graph, const std::set<std::string>& trained) {
  const std::vector<int> uses = graph.use_counts();
  std::map<NodeId, std::pair<NodeId, NodeId>> sums;  // By a product: its bias, and their sum.
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* op = graph[id].as<ops::Elementwise>();
    if (uses[id] == 0 || op == nullptr || op->fn != Fn::add) continue;
    for (const std::size_t side : {0, 1}) {
      const NodeId own = graph[id].inputs[side];
      const NodeId other = graph[id].inputs[1 - side];
      if (uses[own] == 1 && graph[other].is_fixed() && graph[own].type.rank() > 0 &&
          graph[other].type.shape == ir::Dims{graph[own].type.shape.back()})
        sums[own] = {other, id};
    }
  }
  std::map<std::tuple<NodeId, float, bool, bool>, Family> families;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    const auto* product = node.as<ops::MatMul>();
    if (uses[id] == 0 || product == nullptr || node.is_fixed()) continue;
    const bool is_turned = graph[node.inputs[1]].as<ops::Transpose>() != nullptr;
    const NodeId weight = is_turned ? graph[node.inputs[1]].inputs[0] : node.inputs[1];
    const auto* parameter = graph[weight].as<ir::Parameter>();
    // Parts that begin at multiples of eight columns stay aligned.
    if (parameter == nullptr || !trained.contains(parameter->name) ||
        graph[weight].type.rank() != 2 || node.type.shape.back().value() % 8 != 0)
      continue;
    const auto sum = sums.find(id);
    families[{node.inputs[0], product->epilogue.scale, is_turned, sum != sums.end()}].push_back(
        sum == sums.end() ? Sibling{weight, std::nullopt, id}
                          : Sibling{weight, sum->second.first, sum->second.second});
  }
  return families;
}

}  // namespace

ir::Graph merge_trained_siblings(const ir::Graph& graph, const std::set<std::string>& trained) {
  auto families = find_families(graph, trained);
  std::erase_if(families, [](const auto& entry) {
    return entry.second.size() < 2 || entry.second.size() > max_siblings;
  });
  std::map<NodeId, const decltype(families)::value_type*> family_of;
  for (const auto& entry : families) {
    for (const Sibling& sibling : entry.second) family_of[sibling.result] = &entry;
  }
  std::map<NodeId, ir::Value> parts;
  return passes::rewrite(graph, [&](const passes::Site& site) -> ir::Value {
    if (!family_of.contains(site.id()) || parts.contains(site.id()))
      return parts.contains(site.id()) ? parts.at(site.id()) : ir::Value();
    const auto& [key, family] = *family_of.at(site.id());
    const auto [left, scale, is_turned, has_bias] = key;
    ir::Values weights;
    ir::Values biases;
    for (const Sibling& sibling : family) {
      weights.push_back(site.image(sibling.weight));
      if (sibling.bias) biases.push_back(site.image(*sibling.bias));
    }
    const ir::Value right =
        is_turned ? ops::swap_last(ops::join(weights, 0)) : ops::join(weights, 1);
    const ir::Value bias = has_bias ? ops::join(biases, 0) : ir::Value();
    ir::Value whole =
        ir::make<ops::MatMul>({site.image(left), right}, ops::EpilogueSpec{.scale = scale});
    if (bias) whole = whole + bias;
    for (std::int64_t end = 0; const Sibling& sibling : family) {
      const std::int64_t start =
          std::exchange(end, end + graph[sibling.result].type.shape.back().value());
      parts[sibling.result] = ops::narrow(whole, -1, start, end);
    }
    return parts.at(site.id());
  });
}

}  // namespace syclone::train
