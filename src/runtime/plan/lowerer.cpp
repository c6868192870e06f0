#include "runtime/plan/lowerer.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "core/error.hpp"
#include "device/lowerings.hpp"
#include "device/registry.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/view.hpp"
#include "runtime/plan/float64.hpp"
#include "runtime/plan/unmerged.hpp"
#include "runtime/plan/weights.hpp"

namespace syclone::runtime {

bool Lowerer::needs_lowering(ir::NodeId id) const {
  const ir::Type& type = graph_.type(id);
  return !views_.contains(id) && !is_weight(id) && !graph_.graph[id].inputs.empty() &&
         !type.elements && std::ranges::count(type.shape, 0) == 0;
}

std::optional<View> Lowerer::find_adjacent(ir::NodeId id, std::int64_t axis) const {
  std::optional<View> whole;
  std::int64_t start = 0;
  for (const ir::NodeId input : graph_.graph[id].inputs) {
    const auto found = destinations_.find(input);
    if (found == destinations_.end()) return std::nullopt;
    const View& part = found->second;
    if (!whole)
      whole = part.with(
          {ir::to_extents(graph_.type(id).shape), part.layout.strides, part.layout.offset});
    if (part != whole->with(whole->layout.sliced(axis, start, part.shape()[axis])))
      return std::nullopt;
    start += part.shape()[axis];
  }
  return whole;
}

View Lowerer::allocate_whole(ir::NodeId id, const std::vector<ir::NodeId>& sole_users) {
  const Extents shape = ir::to_extents(graph_.type(id).shape);
  Axes order = all_axes(std::ssize(shape));
  if (const ir::NodeId user = sole_users[id]; user >= 0 && sole_users[user] >= 0) {
    const auto* transpose = graph_.graph[user].as<ops::Transpose>();
    if (transpose != nullptr && transpose->permutation.back() == order.back() &&
        ops::is_reshaping(graph_.graph[sole_users[user]]))
      order = transpose->permutation;
  }
  const View whole = builder_.allocate(storage_.of(graph_.graph, id), permute(shape, order));
  return whole.with(whole.layout.transposed(inverse_permutation(order)));
}

void Lowerer::place_beneath_views(ir::NodeId id, const std::vector<ir::NodeId>& sole_users) {
  std::vector<std::pair<ir::NodeId, View>> path{{id, destinations_.at(id)}};
  for (;;) {
    const auto [view, place] = path.back();
    const ir::Node& node = graph_.graph[view];
    const auto* transpose = node.as<ops::Transpose>();
    if (transpose == nullptr && !ops::is_reshaping(node) && node.as<ir::Conform>() == nullptr)
      break;
    const ir::NodeId input = node.inputs[0];
    const auto layout = transpose != nullptr
                            ? place.layout.transposed(inverse_permutation(transpose->permutation))
                            : place.layout.reshaped(ir::to_extents(graph_.type(input).shape));
    if (!layout || sole_users[input] != view || !needs_lowering(input)) return;
    path.emplace_back(input, place.with(*layout));
  }
  const auto& [root, place] = path.back();
  const ir::Node& node = graph_.graph[root];
  const bool takes_strides =
      node.op->joined_axis() || node.as<ops::Chain>() != nullptr || node.as<ir::Item>() != nullptr;
  if (path.size() == 1 || !takes_strides || place.layout.rank() == 0 ||
      place.layout.strides.back() != 1 || storage_.of(graph_.graph, root) != place.dtype)
    return;
  destinations_.insert(path.begin(), path.end());
  for (const auto& step : std::span(path).first(path.size() - 1)) placed_.insert(step.first);
}

void Lowerer::place_parts(const std::vector<ir::NodeId>& needed) {
  if (std::ranges::none_of(needed,
                           [&](auto id) { return graph_.graph[id].op->joined_axis().has_value(); }))
    return;
  constexpr ir::NodeId none = -1;
  constexpr ir::NodeId several = -2;
  std::vector<ir::NodeId> sole_users(graph_.graph.size(), none);
  for (const ir::NodeId root : roots_) sole_users[root] = several;
  for (const ir::NodeId id : needed) {
    const ir::Node& node = graph_.graph[id];
    for (std::size_t operand = 0; const ir::NodeId input : node.inputs) {
      if (node.op->role(operand++) == ir::Role::data)
        sole_users[input] = sole_users[input] == none ? id : several;
    }
  }
  // Going backwards, a concatenation that a later one repeats or contains finds its place in that.
  for (const ir::NodeId id : needed | std::views::reverse) {
    const auto axis = graph_.graph[id].op->joined_axis();
    if (!axis || is_for_host(id)) continue;
    if (!destinations_.contains(id)) {
      const auto adjacent = find_adjacent(id, *axis);
      destinations_[id] = adjacent ? *adjacent : allocate_whole(id, sole_users);
    }
    const View whole = destinations_[id];
    std::int64_t start = 0;
    for (const ir::NodeId input : graph_.graph[id].inputs) {
      const std::int64_t size = graph_.type(input).shape[*axis].value();
      if (std::ranges::binary_search(needed, input) &&
          storage_.of(graph_.graph, input) == whole.dtype &&
          destinations_.emplace(input, whole.with(whole.layout.sliced(*axis, start, size))).second)
        place_beneath_views(input, sole_users);
      start += size;
    }
  }
}

std::vector<ir::NodeId> Lowerer::find_needed(std::span<const ir::NodeId> roots) {
  std::vector<ir::NodeId> needed;
  std::pmr::unordered_set<ir::NodeId> seen(&memory_);
  for (std::vector<ir::NodeId> pending(roots.begin(), roots.end()); !pending.empty();) {
    const ir::NodeId id = pending.back();
    pending.pop_back();
    if (!seen.insert(id).second || !needs_lowering(id)) continue;
    needed.push_back(id);
    const ir::Node& node = graph_.graph[id];
    if (is_for_host(id)) {
      std::ranges::copy(host_inputs(id), std::back_inserter(pending));
      continue;
    }
    if (const auto* item = node.as<ir::Item>()) needed_items_[{node.inputs[0], item->index}] = id;
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (node.op->role(operand) == ir::Role::data) pending.push_back(node.inputs[operand]);
    }
  }
  std::ranges::sort(needed);
  return needed;
}

bool Lowerer::follow_unmerged(const ir::Node& node) {
  std::optional<View> source = node.inputs.empty() ? std::nullopt : unmerged(0);
  if (const auto* transpose = node.as<ops::Transpose>(); transpose != nullptr && source) {
    const auto turned = transpose_unmerged(source->layout, ir::to_extents(operands_[0].shape),
                                           transpose->permutation);
    if (!turned) return false;
    source->layout = *turned;
  } else if (!ops::is_reshaping(node) || is_weight(node.inputs[0])) {
    return false;
  } else if (!source) {
    source = input(0);
  }
  if (const auto layout = source->layout.reshaped(shape())) {
    provide(current_, source->with(*layout));
  } else {
    merge_axes({&source->layout, 1});
    unmerged_[current_] = *source;
  }
  return true;
}

std::optional<View> Lowerer::unmerged(std::size_t operand) const {
  const ir::NodeId id = graph_.graph[current_].inputs.at(operand);
  const auto found = unmerged_.find(id);
  return found == unmerged_.end() || views_.contains(id) ? std::nullopt
                                                         : std::optional(found->second);
}

bool Lowerer::is_for_host(ir::NodeId id) const {
  return !builder_.target().has_float64 && uses_float64(graph_.graph, id);
}

std::vector<ir::NodeId> Lowerer::host_inputs(ir::NodeId id) const {
  return find_host_inputs(graph_, id, [&](ir::NodeId operand) { return views_.contains(operand); });
}

View Lowerer::lower_for_host() {
  if (type().items.empty() && graph_.graph[current_].stage != ir::Stage::run)
    return builder_.constant(evaluate_on_host(graph_, current_));
  const std::vector<ir::NodeId> inputs = host_inputs(current_);
  std::vector<View> views;
  for (const ir::NodeId id : inputs)
    views.push_back(ops::make_dense(builder_, view_of(id), graph_.type(id).dtype));
  if (type().items.empty())
    return hand_to_host(builder_, graph_, inputs, views, {&current_, 1}).front();

  std::vector<ir::NodeId> items;
  for (std::size_t index = 0; index < type().items.size(); ++index) {
    if (needs_item(index)) items.push_back(needed_items_.at({current_, index}));
  }
  const std::vector<View> results = hand_to_host(builder_, graph_, inputs, views, items);
  for (auto result = results.begin(); const ir::NodeId id : items)
    give_item(graph_.graph[id].as<ir::Item>()->index, *result++);
  return results.at(0);
}

void Lowerer::lower_node(ir::NodeId id) {
  const ir::Node& node = graph_.graph[id];
  current_ = id;
  if (placed_.contains(id)) return provide(id, destinations_.at(id));

  operands_.clear();
  for (const ir::NodeId input : node.inputs) operands_.push_back(graph_.type(input));
  builder_.set_origin(node.origin);
  blaming(node.origin, [&] {
    if (is_for_host(id)) return provide(id, lower_for_host());
    if (const auto* picked = node.as<ir::Item>()) return provide(id, item(picked->index));
    if (node.as<ir::Conform>() != nullptr) return provide(id, input(0));
    if (!follow_unmerged(node)) provide(id, lower_op(*node.op, *this));
  });
  if (const auto wanted = destination(); wanted && view_of(id) != *wanted)
    ops::copy(builder_, view_of(id), *wanted);
}

std::vector<View> Lowerer::lower(std::span<const ir::NodeId> roots) {
  const std::vector<ir::NodeId> needed = find_needed(roots);
  roots_.assign(roots.begin(), roots.end());
  views_.reserve(2 * needed.size());
  if (builder_.target().prefers().concatenates_in_place) place_parts(needed);
  for (const ir::NodeId id : needed) lower_node(id);
  std::vector<View> views;
  for (const ir::NodeId id : roots) views.push_back(view_of(id));
  return views;
}

View Lowerer::fetch(ir::NodeId id) {
  const ir::Node& node = graph_.graph[id];
  const ir::Type& type = graph_.type(id);
  if (product(type.shape) == 0) return builder_.allocate(type.dtype, ir::to_shape(type.shape));
  if (const auto found = unmerged_.find(id); found != unmerged_.end()) {
    const View dense = ops::make_dense(builder_, found->second, found->second.dtype);
    return dense.with(Layout::dense(ir::to_extents(type.shape)));
  }
  if (is_weight(id)) {
    return builder_.resident(
        weights_(id, "", [](Emitter&, const View& view) { return view; }, nullptr));
  }
  if (const auto* constant = node.as<ir::Constant>()) return builder_.constant(constant->tensor);
  return type.elements ? builder_.literal(ir::tensor_of(type))
                       : builder_.constant(graph_.value(node));
}

View Lowerer::view_of(ir::NodeId id) {
  const auto found = views_.find(id);
  return found != views_.end() ? found->second : views_[id] = fetch(id);
}

View Lowerer::input(std::size_t operand) {
  return view_of(graph_.graph[current_].inputs.at(operand));
}

void Lowerer::give_item(std::size_t index, const View& view) {
  prepared_[{current_, concat("item ", index)}] = view;
}

View Lowerer::item(std::size_t index) {
  const auto found =
      prepared_.find({graph_.graph[current_].inputs.front(), concat("item ", index)});
  require(found != prepared_.end(), "internal error: an op has left a result out");
  return found->second;
}

std::optional<View> Lowerer::destination() const {
  const auto found = destinations_.find(current_);
  return found == destinations_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<View> Lowerer::item_destination(std::size_t index) const {
  const auto item = needed_items_.find({current_, index});
  const auto found =
      item == needed_items_.end() ? destinations_.end() : destinations_.find(item->second);
  return found == destinations_.end() ? std::nullopt : std::optional(found->second);
}

OperandFacts Lowerer::facts(std::size_t operand) const {
  const ir::NodeId id = graph_.graph[current_].inputs.at(operand);
  const ir::Node& node = graph_.graph[id];
  OperandFacts facts{.identity = id,
                     .is_fixed = is_weight(id),
                     .is_read_both_ways = storage_.is_read_both_ways(id),
                     .is_bulky = is_weight(id) && values_ != nullptr && values_->is_bulky()};
  if (const auto found = destinations_.find(id); found != destinations_.end())
    facts.destination = found->second;
  if (const auto found = views_.find(id); found != views_.end()) {
    const Extents& strides = found->second.layout.strides;
    for (std::int64_t axis = 0; axis < std::ssize(strides) && found->second.dtype == DType::float32;
         ++axis) {
      if (strides[axis] == 1 && found->second.shape()[axis] > 1) facts.dense_axis = axis;
    }
  } else if (const auto fine = unmerged(operand)) {
    if (fine->dtype == DType::float32 && graph_.type(id).shape.back() != 1)
      facts.dense_axis = node.type.rank() - 1;
  } else if (const auto* transpose = node.as<ops::Transpose>();
             transpose != nullptr && node.type.dtype == DType::float32 &&
             graph_.graph[node.inputs.front()].as<ir::Leaf>() != nullptr) {
    // A weight that nothing else reads is better kept in just the form that its reader wants.
    if (!facts.is_fixed || !storage_.has_one_reader(node.inputs.front()))
      facts.dense_axis = inverse_permutation(transpose->permutation).back();
  }
  return facts;
}

View Lowerer::prepared(std::size_t operand, const std::string& key, const Recipe& recipe,
                       const Undo& undo) {
  return prepare(graph_.graph[current_].inputs.at(operand), key, recipe, undo);
}

View Lowerer::prepared_matrix(std::size_t operand, const std::string& key, const Recipe& recipe) {
  const ir::NodeId id = graph_.graph[current_].inputs.at(operand);
  const ir::Node& node = graph_.graph[id];
  const auto* transpose = node.as<ops::Transpose>();
  if (transpose == nullptr || node.type.rank() != 2) return prepare(id, key, recipe, nullptr);
  const View source = prepare(node.inputs[0], key, recipe, nullptr);
  return source.with(source.layout.transposed(transpose->permutation));
}

View Lowerer::prepare(ir::NodeId id, const std::string& key, const Recipe& recipe,
                      const Undo& undo) {
  if (is_weight(id)) return builder_.resident(weights_(id, key, recipe, undo));
  const auto found = prepared_.find({id, key});
  return found != prepared_.end() ? found->second
                                  : prepared_[{id, key}] = recipe(builder_, view_of(id));
}

const sparse::Matrix* Lowerer::pruned(std::size_t operand, bool transposed) {
  const ir::NodeId id = graph_.graph[current_].inputs.at(operand);
  return values_ != nullptr && is_weight(id) ? values_->pruned(graph_, id, transposed) : nullptr;
}

std::optional<DType> Lowerer::exact_half(std::size_t operand) {
  const ir::NodeId id = graph_.graph[current_].inputs.at(operand);
  return values_ != nullptr && is_weight(id) ? values_->exact_half(graph_, id) : std::nullopt;
}

Tensor compute_on_host(const std::function<View(PlanBuilder&)>& build) {
  Device& host = open_device(DeviceId{});
  const auto queue = host.make_queue(1);
  PlanBuilder builder(host, *queue, host_target());
  const View dense = build(builder);
  return {builder.compute(dense).memory, dense.dtype, dense.shape()};
}

Tensor evaluate_on_host(const ConcreteGraph& graph, ir::NodeId id) {
  return compute_on_host([&](PlanBuilder& builder) {
    const passes::Storage storage(builder.target());
    const View view = Lowerer(graph, storage, builder).lower({&id, 1}).front();
    View dense = builder.allocate(graph.type(id).dtype, view.shape());
    ops::copy(builder, view, dense);
    return dense;
  });
}

Tensor evaluate_constant(ir::Value value) {
  const ir::Graph& graph = value.graph();
  return evaluate_on_host(
      {graph, [&](ir::NodeId id) -> const ir::Type& { return graph[id].type; }, nullptr},
      value.id());
}

}  // namespace syclone::runtime
