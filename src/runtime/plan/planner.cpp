#include "runtime/plan/planner.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/error.hpp"
#include "ops/movement/view.hpp"
#include "passes/passes.hpp"

namespace syclone::runtime {

Planner::Planner(const ir::Graph& model, Device& device, const Settings& settings)
    : device_(device),
      queue_(device.make_queue(settings.threads)),
      target_(device.target(settings.threads)),
      methods_(settings.methods),
      graph_(passes::optimize(model, target_, settings.precision, evaluate_constant)),
      uses_(graph_.use_counts()),
      storage_(graph_, target_, settings.precision),
      weights_(model),
      split_(graph_) {}

ir::SymbolValues Planner::bind_symbols(const PlanKey& key) const {
  ir::SymbolValues symbols;
  for (std::size_t position = 0; position < key.imports.size(); ++position) {
    const ir::Port& port = graph_.inputs()[position];
    const ir::Dims& expected = graph_[port.node].type.shape;
    const Extents& shape = key.imports[position].shape;
    const auto check = [&](bool holds, const auto&... detail) {
      require(holds, "input '", port.info.name, "' has the shape ", shape, ": expected ", expected,
              detail...);
    };
    check(shape.size() == expected.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (expected[axis].is_constant()) {
        check(expected[axis] == shape[axis]);
      } else {
        const auto& [name, size] = *symbols.emplace(to_string(expected[axis]), shape[axis]).first;
        check(size == shape[axis], ", where ", name, " is ", size, " elsewhere");
      }
    }
  }
  return symbols;
}

ir::Type Planner::infer(ir::NodeId id, const ir::SymbolValues& symbols,
                        const ConcreteGraph& concrete) {
  const ir::Node& node = graph_[id];
  if (node.as<ir::Leaf>() != nullptr) {
    ir::Type type = node.type;
    for (ir::Dim& extent : type.shape) extent = extent.evaluate(symbols);
    if (type.elements) {
      for (ir::Dim& element : *type.elements) element = element.evaluate(symbols);
    }
    return type;
  }
  operands_.clear();
  for (const ir::NodeId input : node.inputs) operands_.push_back(concrete.type(input));
  ir::Type type = node.op->infer(operands_);
  ir::check_limits(type);
  if (type.elements && !all_constant(*type.elements)) type.elements.reset();
  return type;
}

const ir::Parameter* Planner::find_sole_source(ir::NodeId id) const {
  while (uses_[id] == 1 && graph_[id].as<ops::ViewOp>() != nullptr) id = graph_[id].inputs.front();
  return uses_[id] == 1 ? graph_[id].as<ir::Parameter>() : nullptr;
}

Resident Planner::derive(ir::NodeId id, const Recipe& recipe, const Undo& undo,
                         const ConcreteGraph& concrete) {
  // A weight is folded and packed by a plan of its own, whose temporaries go at once.
  PlanBuilder once(device_, *queue_, target_);
  const View given = Lowerer(concrete, storage_, once).lower({&id, 1}).front();
  const bool is_view = once.is_empty();
  Resident made = once.compute(recipe(once, given));

  const ir::Parameter* parameter =
      undo && is_view && device_.is_host() ? find_sole_source(id) : nullptr;
  if (parameter == nullptr) return made;
  const ir::StoredTensor& stored = weights_.value(parameter->name);
  if (given.layout.size() != element_count(stored.shape()) ||
      std::ranges::count(given.layout.strides, 0) != 0)
    return made;
  stored.release(
      [made, undo, layout = given.layout, dtype = stored.dtype(), shape = stored.shape()] {
        return compute_on_host([&](PlanBuilder& builder) {
          View original = builder.allocate(dtype, shape);
          undo(builder, builder.resident(made), original.with(layout));
          return original;
        });
      });
  return made;
}

Shape Planner::choose_capacity(ir::NodeId id, const Feedback& feedback,
                               const ConcreteGraph& concrete) const {
  constexpr std::int64_t small_bytes = 256 << 10;
  const ir::Node& node = graph_[id];
  const ir::Type& type = concrete.type(id);
  const auto axis = node.op->joined_axis();
  Shape capacity = ir::to_shape(type.shape);
  const std::int64_t size = element_count(capacity);
  if (!axis || node.inputs.front() != graph_.inputs()[feedback.input].node || size == 0 ||
      type.elements || split_.places[id].segment + 1 != std::ssize(split_.segments) ||
      storage_.of(graph_, id) != type.dtype)
    return {};
  std::int64_t& extent = capacity[*axis];
  if (!feedback.capacity.empty() && extent <= feedback.capacity[*axis]) return feedback.capacity;
  const std::int64_t slice = size / extent;
  extent = std::min(std::max(2 * extent, small_bytes / (slice * size_of(type.dtype))),
                    max_elements / slice);
  return capacity;
}

Plan Planner::lower(const Segment& segment, const PlanKey& key, const ConcreteGraph& concrete,
                    Journal& journal, const std::function<bool(ir::NodeId)>& is_unchanged) {
  const auto weight = [&](ir::NodeId id, const std::string& name, const Recipe& recipe,
                          const Undo& undo) {
    return weights_.derived(id, name, [&] { return derive(id, recipe, undo, concrete); });
  };
  PlanBuilder builder(device_, *queue_, target_, methods_.get());
  Lowerer lowerer(concrete, storage_, builder, weight, [&](ir::NodeId id, bool transposed) {
    return weights_.pruned(concrete, id, transposed);
  });
  for (auto layout = key.imports.begin(); const ir::NodeId id : segment.imports) {
    lowerer.provide(id, builder.add_input(graph_[id].type.dtype, *layout++));
  }
  std::vector<ir::NodeId> roots = segment.exports;
  for (const std::size_t position : key.outputs) roots.push_back(graph_.outputs()[position].node);
  std::vector<Shape> capacities(roots.size());
  std::unordered_set<ir::NodeId> placed;
  for (const Feedback& feedback : key.feedback) {
    const ir::NodeId id = roots[feedback.output];
    const Shape capacity = choose_capacity(id, feedback, concrete);
    if (capacity.empty() || !placed.insert(id).second) continue;
    const ir::Type& type = concrete.type(id);
    lowerer.place(
        id, builder.place_output(feedback.output, type.dtype, ir::to_shape(type.shape), capacity),
        capacity == feedback.capacity);
    capacities[feedback.output] = capacity;
  }

  if (split_.segments.size() == 1) lowerer.keep(journal, is_unchanged);
  for (std::size_t index = 0; const View& result : lowerer.lower(roots)) {
    if (capacities[index].empty()) {
      builder.add_output(result, graph_[roots[index]].type.dtype);
    } else {
      builder.add_placed_output(result, capacities[index]);
    }
    ++index;
  }
  return builder.finish();
}

Planned Planner::plan(const PlanKey& key) {
  auto typing =
      std::make_shared<Typing>(key.earlier ? *key.earlier : Typing{bind_symbols(key), {}});
  const Segment& segment = split_.segments[typing->segments.size()];
  const auto types = std::make_shared<Types>(segment.nodes.size());
  typing->segments.push_back(types);

  std::unordered_map<ir::NodeId, ir::Type> decided;
  for (auto values = key.deciders.begin(); const ir::NodeId id : segment.deciders) {
    const ir::Type& type = graph_[id].type;  // Lists of integers have a fixed shape.
    decided[id] = {type.dtype, type.shape, ir::to_dims(*values++)};
  }
  const auto type_of = [&](ir::NodeId id) -> const ir::Type& {
    const auto& place = split_.places[id];
    const auto found = place.is_integers ? decided.find(id) : decided.end();
    return found != decided.end() ? found->second
                                  : *(*typing->segments[place.segment])[place.position];
  };
  const auto value_of = [&](const ir::Node& node) {
    return weights_.value(node.as<ir::Parameter>()->name).get();
  };
  const ConcreteGraph concrete{graph_, type_of, value_of};

  Latest latest = std::exchange(latest_, {});  // A plan that fails leaves nothing half changed.
  const auto earlier_type = [&](ir::NodeId id) {
    return (*latest.types)[split_.places[id].position];
  };
  const auto is_unchanged = [&](ir::NodeId id) {
    const int position = split_.places[id].position;
    return latest.types && (*latest.types)[position] == (*types)[position];
  };
  for (auto slot = types->begin(); const ir::NodeId id : segment.nodes) {
    const ir::Node& node = graph_[id];
    const bool is_read = split_.places[id].is_integers && node.stage != ir::Stage::run;
    // Equal types of operands say nothing of values that they do not track.
    const bool is_known =
        latest.types && (node.is_fixed() || (!is_read && !node.inputs.empty() &&
                                             std::ranges::all_of(node.inputs, is_unchanged)));
    if (is_known) {
      *slot++ = earlier_type(id);
      continue;
    }
    const auto type = std::make_shared<ir::Type>();
    *slot = type;
    blaming(node.origin, [&] {
      *type = infer(id, typing->symbols, concrete);
      if (is_read && !type->elements) *type = ir::type_of(evaluate_on_host(concrete, id));
    });
    if (latest.types && *type == *earlier_type(id)) *slot = earlier_type(id);
    ++slot;
  }
  auto plan =
      std::make_shared<const Plan>(lower(segment, key, concrete, latest.journal, is_unchanged));
  if (split_.segments.size() == 1 && segment.deciders.empty())
    latest_ = {types, {plan, std::move(latest.journal.entries)}};
  return {std::move(plan), &segment == &split_.segments.back() ? nullptr : std::move(typing)};
}

}  // namespace syclone::runtime
