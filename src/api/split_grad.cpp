// Cuts a gradient in two, for a caller that has the seeds only after it has seen the outputs.
#include "api/split_grad.hpp"

#include <algorithm>
#include <map>

#include "ir/gradient.hpp"
#include "ir/ports.hpp"

namespace syclone::train {
namespace {

using ir::NodeId;
using ir::Value;

/// Visits the nodes whose elements `ends` need, from the last on. `goes_on` says whether a node's
/// operands count.
template <class Visit>
void walk_back(const ir::Graph& graph, std::span<const ir::Port> ends, const Visit& goes_on) {
  std::vector<bool> is_needed(graph.size());
  for (const ir::Port& end : ends) is_needed[end.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!is_needed[id] || !goes_on(id)) continue;
    for (std::size_t operand = 0; operand < graph[id].inputs.size(); ++operand) {
      if (graph[id].op->role(operand) != ir::Role::shape)
        is_needed[graph[id].inputs[operand]] = true;
    }
  }
}

/// The values of the forward pass that the backward pass reads. It makes views and sizes again.
std::vector<NodeId> find_saved(const ir::Graph& graph, std::span<const ir::Port> results,
                               std::span<const ir::Port> gradients) {
  std::vector<bool> is_forward(graph.size());
  walk_back(graph, results, [&](NodeId id) { return is_forward[id] = true; });
  std::vector<NodeId> saved;
  walk_back(graph, gradients, [&](NodeId id) {
    const ir::Node& node = graph[id];
    const bool is_made = is_forward[node.as<ir::Item>() != nullptr ? node.inputs[0] : id];
    const bool is_saved = is_made && node.stage == ir::Stage::run && !node.inputs.empty() &&
                          !node.op->only_moves() && node.type.items.empty();
    if (is_saved) saved.push_back(id);
    return !is_saved;
  });
  return saved;
}

TensorInfo describe_saved(std::size_t position, const ir::Type& type) {
  TensorInfo info = ir::describe(concat("saved ", position), type);
  for (auto& size : info.shape) {
    if (size.index() != 0) size = "";
  }
  return info;
}

/// Copies what `outputs` need. Weights and the `given` nodes become inputs.
ir::Graph extract(const ir::Graph& whole, std::span<const ir::Port> inputs,
                  const std::vector<NodeId>& given, const std::vector<ir::Port>& outputs) {
  ir::Graph graph;
  ir::Values images(whole.size());
  for (const ir::Port& input : inputs)
    images[input.node] = graph.add_input(input.info, whole[input.node].type.shape);
  std::map<NodeId, Value> stand_ins;
  for (const NodeId id : given) {
    ir::Dims shape = whole[id].type.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!shape[axis].is_constant()) shape[axis] = ir::Dim::symbol(concat("saved", id, "#", axis));
    }
    stand_ins.emplace(id, graph.add_input(describe_saved(stand_ins.size(), whole[id].type), shape));
  }
  for (NodeId id = 0; id < whole.size(); ++id) {
    const ir::Node& node = whole[id];
    if (node.as<ir::Input>() != nullptr) continue;
    graph.set_origin(node.origin);
    ir::Values operands;
    for (const NodeId input : node.inputs) operands.push_back(images[input]);
    if (std::ranges::count(operands, Value()) != 0) continue;  // It needs a seed.
    const auto* weight = node.as<ir::Parameter>();
    images[id] = weight != nullptr && !weight->is_anonymous
                     ? graph.add_input(ir::describe(weight->name, node.type), node.type.shape)
                     : graph.add(node.op, operands);
    if (const auto found = stand_ins.find(id); found != stand_ins.end())
      images[id] = conform(found->second, images[id]);
  }
  for (const ir::Port& output : outputs) graph.add_output(output.info, images[output.node]);
  return graph;
}

/// Keeps those of an open shape, from which other sizes follow.
ir::Graph drop_idle_inputs(const ir::Graph& old) {
  const std::vector<int> uses = old.use_counts();
  ir::Graph graph;
  ir::Values inputs;
  for (const ir::Port& input : old.inputs()) {
    const ir::Dims& shape = old[input.node].type.shape;
    const bool stays = uses[input.node] > 0 || !std::ranges::all_of(shape, &ir::Dim::is_constant);
    inputs.push_back(stays ? graph.add_input(input.info, shape) : Value());
  }
  const ir::Values outputs = splice(old, graph, inputs);
  for (auto output = outputs.begin(); const ir::Port& port : old.outputs())
    graph.add_output(port.info, *output++);
  return graph;
}

}  // namespace

std::pair<ir::Graph, ir::Graph> split(const ir::Graph& whole, std::size_t seeds,
                                      std::size_t gradients) {
  const std::span ends(whole.outputs());
  const std::span results = ends.first(ends.size() - gradients);
  const std::vector<NodeId> saved = find_saved(whole, results, ends.last(gradients));
  std::vector<ir::Port> outputs(results.begin(), results.end());
  for (std::size_t position = 0; const NodeId id : saved)
    outputs.push_back({describe_saved(position++, whole[id].type), id});

  const std::span inputs(whole.inputs());
  return {
      extract(whole, inputs.first(inputs.size() - seeds), {}, outputs),
      drop_idle_inputs(extract(whole, inputs, saved, {ends.last(gradients).begin(), ends.end()}))};
}

}  // namespace syclone::train
