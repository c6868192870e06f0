#include "runtime/lowerer.hpp"

#include <set>

#include "core/error.hpp"
#include "devices/registry.hpp"
#include "ops/map.hpp"

namespace syclone::runtime {

bool Lowerer::needs_lowering(ir::NodeId id) const {
  const ir::Type& type = graph_.type(id);
  return !views_.contains(id) && !is_weight(id) && !graph_.graph[id].inputs.empty() &&
         !type.elements && product(type.shape) != 0;
}

std::vector<ir::View> Lowerer::lower(std::span<const ir::NodeId> roots) {
  std::set<ir::NodeId> needed;
  for (std::vector<ir::NodeId> pending(roots.begin(), roots.end()); !pending.empty();) {
    const ir::NodeId id = pending.back();
    pending.pop_back();
    if (!needs_lowering(id) || !needed.insert(id).second) continue;
    const ir::Node& node = graph_.graph[id];
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (node.op->role(operand) == ir::Role::data) pending.push_back(node.inputs[operand]);
    }
  }
  for (const ir::NodeId id : needed) {
    const ir::Node& node = graph_.graph[id];
    current_ = id;
    operands_.clear();
    for (const ir::NodeId input : node.inputs) operands_.push_back(graph_.type(input));
    builder_.set_origin(node.origin);
    provide(id, blaming(node.origin, [&] { return node.op->lower(*this); }));
  }
  std::vector<ir::View> views;
  for (const ir::NodeId id : roots) views.push_back(view_of(id));
  return views;
}

ir::View Lowerer::fetch(ir::NodeId id) {
  const ir::Node& node = graph_.graph[id];
  const ir::Type& type = graph_.type(id);
  if (product(type.shape) == 0) return builder_.allocate(type.dtype, ir::to_shape(type.shape));
  if (is_weight(id)) {
    return builder_.resident(
        weights_(id, "", [](ir::Emitter&, const ir::View& view) { return view; }));
  }
  if (const auto* constant = node.as<ir::Constant>()) return builder_.constant(constant->tensor);
  return builder_.constant(type.elements ? ir::tensor_of(type) : graph_.value(node));
}

ir::View Lowerer::view_of(ir::NodeId id) {
  if (!views_.contains(id)) provide(id, fetch(id));
  return views_.at(id);
}

ir::View Lowerer::input(std::size_t operand) {
  return view_of(graph_.graph[current_].inputs.at(operand));
}

ir::View Lowerer::prepared(std::size_t operand, const std::string& key, const ir::Recipe& recipe) {
  const ir::NodeId id = graph_.graph[current_].inputs.at(operand);
  if (const auto found = prepared_.find({id, key}); found != prepared_.end()) return found->second;
  ir::View view =
      is_weight(id) ? builder_.resident(weights_(id, key, recipe)) : recipe(builder_, view_of(id));
  prepared_.emplace(std::pair(id, key), view);
  return view;
}

Tensor evaluate_on_host(const ConcreteGraph& graph, ir::NodeId id) {
  Device& host = open_device(DeviceId{});
  const auto queue = host.make_queue(1);
  // The tuned CPU kernels serve every fused op that another device may have kept.
  PlanBuilder builder(host, *queue, {KernelFamily::cpu});
  const passes::Storage storage(KernelFamily::cpu);
  const ir::View view = Lowerer(graph, storage, builder).lower({&id, 1}).front();
  const ir::View dense = builder.allocate(graph.type(id).dtype, view.shape());
  ops::copy(builder, view, dense);
  return {builder.compute(dense).memory, dense.dtype, dense.shape()};
}

}  // namespace syclone::runtime
