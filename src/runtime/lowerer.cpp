#include "runtime/lowerer.hpp"

#include <ranges>

#include "core/error.hpp"
#include "devices/registry.hpp"
#include "ops/map.hpp"
#include "ops/view.hpp"

namespace syclone::runtime {

bool Lowerer::needs_lowering(ir::NodeId id) const {
  const ir::Type& type = graph_.type(id);
  return !views_.contains(id) && !is_weight(id) && !graph_.graph[id].inputs.empty() &&
         !type.elements && product(type.shape) != 0;
}

std::optional<ir::View> Lowerer::find_adjacent(ir::NodeId id, std::int64_t axis) const {
  std::optional<ir::View> whole;
  std::int64_t start = 0;
  for (const ir::NodeId input : graph_.graph[id].inputs) {
    const auto found = homes_.find(input);
    if (found == homes_.end()) return std::nullopt;
    const ir::View& part = found->second;
    if (!whole)
      whole = part.with(
          {ir::to_extents(graph_.type(id).shape), part.layout.strides, part.layout.offset});
    if (part != whole->with(whole->layout.sliced(axis, start, part.shape()[axis])))
      return std::nullopt;
    start += part.shape()[axis];
  }
  return whole;
}

void Lowerer::place_parts(const std::set<ir::NodeId>& needed) {
  // Going backwards, a concatenation that a later one repeats or contains finds its place in that.
  for (const ir::NodeId id : needed | std::views::reverse) {
    const auto axis = graph_.graph[id].op->joined_axis();
    if (!axis) continue;
    if (!homes_.contains(id)) {
      const auto adjacent = find_adjacent(id, *axis);
      homes_[id] = adjacent ? *adjacent
                            : builder_.allocate(storage_.of(graph_.graph, id),
                                                ir::to_extents(graph_.type(id).shape));
    }
    const ir::View whole = homes_[id];
    std::int64_t start = 0;
    for (const ir::NodeId input : graph_.graph[id].inputs) {
      const std::int64_t size = graph_.type(input).shape[*axis].value();
      if (needed.contains(input) && storage_.of(graph_.graph, input) == whole.dtype)
        homes_.emplace(input, whole.with(whole.layout.sliced(*axis, start, size)));
      start += size;
    }
  }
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
  // GPU kernels would only copy the parts out again, as they read dense operands.
  if (builder_.target().kernels == KernelFamily::cpu) place_parts(needed);
  for (const ir::NodeId id : needed) {
    const ir::Node& node = graph_.graph[id];
    current_ = id;
    operands_.clear();
    for (const ir::NodeId input : node.inputs) operands_.push_back(graph_.type(input));
    builder_.set_origin(node.origin);
    provide(id, blaming(node.origin, [&] { return node.op->lower(*this); }));
    if (const auto wanted = home(); wanted && views_.at(id) != *wanted)
      ops::copy(builder_, views_.at(id), *wanted);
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
        weights_(id, "", [](ir::Emitter&, const ir::View& view) { return view; }, nullptr));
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

std::optional<ir::View> Lowerer::home() const {
  const auto found = homes_.find(current_);
  return found == homes_.end() ? std::nullopt : std::optional(found->second);
}

ir::OperandFacts Lowerer::facts(std::size_t operand) const {
  const ir::NodeId id = graph_.graph[current_].inputs.at(operand);
  const ir::Node& node = graph_.graph[id];
  ir::OperandFacts facts{id, is_weight(id)};
  if (const auto found = homes_.find(id); found != homes_.end()) facts.home = found->second;
  if (const auto found = views_.find(id); found != views_.end()) {
    const Extents& strides = found->second.layout.strides;
    for (std::int64_t axis = 0; axis < std::ssize(strides) && found->second.dtype == DType::float32;
         ++axis) {
      if (strides[axis] == 1 && found->second.shape()[axis] > 1) facts.dense_axis = axis;
    }
  } else if (const auto* transpose = node.as<ops::Transpose>();
             transpose != nullptr && node.type.dtype == DType::float32 &&
             graph_.graph[node.inputs.front()].as<ir::Leaf>() != nullptr) {
    facts.dense_axis = inverse_permutation(transpose->permutation).back();
  }
  return facts;
}

ir::View Lowerer::prepared(std::size_t operand, const std::string& key, const ir::Recipe& recipe,
                           const ir::Undo& undo) {
  const ir::NodeId id = graph_.graph[current_].inputs.at(operand);
  if (const auto found = prepared_.find({id, key}); found != prepared_.end()) return found->second;
  ir::View view = is_weight(id) ? builder_.resident(weights_(id, key, recipe, undo))
                                : recipe(builder_, view_of(id));
  prepared_.emplace(std::pair(id, key), view);
  return view;
}

Tensor compute_on_host(const std::function<ir::View(PlanBuilder&)>& build) {
  Device& host = open_device(DeviceId{});
  const auto queue = host.make_queue(1);
  // The tuned CPU kernels serve every fused op that another device may have kept.
  PlanBuilder builder(host, *queue, {KernelFamily::cpu});
  const ir::View dense = build(builder);
  return {builder.compute(dense).memory, dense.dtype, dense.shape()};
}

Tensor evaluate_on_host(const ConcreteGraph& graph, ir::NodeId id) {
  return compute_on_host([&](PlanBuilder& builder) {
    const passes::Storage storage(KernelFamily::cpu);
    const ir::View view = Lowerer(graph, storage, builder).lower({&id, 1}).front();
    ir::View dense = builder.allocate(graph.type(id).dtype, view.shape());
    ops::copy(builder, view, dense);
    return dense;
  });
}

}  // namespace syclone::runtime
