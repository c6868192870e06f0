#include "runtime/plan/segments.hpp"

#include <algorithm>

namespace syclone::runtime {
namespace {

void sort_unique(std::vector<ir::NodeId>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
}

}  // namespace

Segmentation::Segmentation(const ir::Graph& graph) : segments(1), places(graph.size()) {
  const auto is_input = [&](ir::NodeId id) { return graph[id].as<ir::Input>() != nullptr; };
  // Values that do not change from run to run are not passed on, but made again where needed.
  const auto use = [&](ir::NodeId id, ir::Role role, int segment) {
    if (graph[id].stage != ir::Stage::run || role == ir::Role::shape) return;
    const bool is_earlier = places[id].segment < segment;
    if (is_earlier && !is_input(id)) segments[places[id].segment].exports.push_back(id);
    if (role == ir::Role::integers) {
      segments[segment].deciders.push_back(id);
    } else if (is_earlier) {
      segments[segment].imports.push_back(id);
    }
  };

  const std::vector<int> uses = graph.use_counts();
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0) continue;
    const ir::Node& node = graph[id];
    int segment = 0;
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      const ir::NodeId input = node.inputs[operand];
      const bool is_integers = node.op->role(operand) == ir::Role::integers;
      const bool waits = is_integers && graph[input].stage == ir::Stage::run && !is_input(input);
      places[input].is_integers |= is_integers;
      segment = std::max(segment, places[input].segment + (waits ? 1 : 0));
    }
    if (segment == std::ssize(segments)) segments.emplace_back();
    places[id] = {segment, static_cast<int>(segments[segment].nodes.size())};
    segments[segment].nodes.push_back(id);
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      use(node.inputs[operand], node.op->role(operand), segment);
    }
  }
  for (const ir::Port& output : graph.outputs())
    use(output.node, ir::Role::data, static_cast<int>(segments.size()) - 1);
  for (Segment& segment : segments) {
    for (auto* ids : {&segment.imports, &segment.deciders, &segment.exports}) sort_unique(*ids);
  }
  for (const ir::Port& input : graph.inputs()) segments.front().imports.push_back(input.node);
}

}  // namespace syclone::runtime
