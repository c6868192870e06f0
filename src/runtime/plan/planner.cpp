#include "runtime/plan/planner.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/error.hpp"
#include "ops/movement/view.hpp"
#include "passes/passes.hpp"
#include "runtime/plan/float64.hpp"
#include "runtime/plan/narrowing.hpp"

namespace syclone::runtime {

Planner::Planner(const ir::Graph& model, Device& device, const Settings& settings,
                 std::vector<std::size_t> effects)
    : device_(device),
      queue_(device.make_queue(settings.threads)),
      target_(device.target(settings.threads)),
      setup_(concat(device.info().id, ", ", settings.threads, ", ",
                    static_cast<int>(settings.precision), ", ",
                    reinterpret_cast<std::uintptr_t>(target_.kernel_set))),
      methods_(settings.methods),
      graph_(passes::optimize(model, target_, settings.precision, evaluate_constant)),
      uses_(graph_.use_counts()),
      storage_(graph_, target_, settings.precision),
      weights_(model),
      split_(graph_),
      effects_(std::move(effects)) {
  check_float64(graph_, target_, device.info().id);
}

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
      } else if (expected[axis].is_symbol()) {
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
  while (uses_[id] == 1 && (graph_[id].as<ops::ViewOp>() != nullptr || widens_halves(graph_, id)))
    id = graph_[id].inputs.front();
  return uses_[id] == 1 ? graph_[id].as<ir::Parameter>() : nullptr;
}

Resident Planner::derive_once(ir::NodeId id, const std::string& key, const Recipe& recipe,
                              const Undo& undo, const ConcreteGraph& concrete) {
  ir::NodeId source = id;
  while (graph_[source].as<ops::ViewOp>() != nullptr) source = graph_[source].inputs.front();
  const auto* parameter = graph_[source].as<ir::Parameter>();
  if (parameter == nullptr) return derive(id, recipe, undo, concrete);

  // The view's layout needs no elements, which may have to be restored.
  PlanBuilder dry(device_, *queue_, target_);
  Lowerer lowerer(concrete, storage_, dry);
  const ir::StoredTensor& stored = weights_.value(parameter->name);
  lowerer.provide(source, dry.allocate(stored.dtype(), stored.shape()));
  const Layout layout = lowerer.lower({&id, 1}).front().layout;
  if (!dry.is_empty()) return derive(id, recipe, undo, concrete);

  const std::string name =
      concat(setup_, ", ", key, ", ", layout.shape, layout.strides, layout.offset);
  auto form = std::static_pointer_cast<Resident>(stored.find_form(name));
  if (!form) {
    form = std::make_shared<Resident>(derive(id, recipe, undo, concrete));
    stored.note_form(name, form);
  }
  return {{form, form->memory.get()}, form->dtype, form->layout};
}

Resident Planner::derive(ir::NodeId id, const Recipe& recipe, const Undo& undo,
                         const ConcreteGraph& concrete) {
  // A weight is folded and packed by a plan of its own, whose temporaries go at once.
  PlanBuilder once(device_, *queue_, target_);
  Lowerer lowerer(concrete, storage_, once);
  ir::NodeId source = id;
  while (graph_[source].as<ops::ViewOp>() != nullptr) source = graph_[source].inputs.front();
  if (graph_[source].as<ir::Parameter>() != nullptr && !device_.is_host())
    lowerer.provide(source, once.resident(upload(source, concrete)));
  // A recipe that can be undone reads any type, so halves need no cast and may be let go of.
  if (undo && device_.is_host() && widens_halves(graph_, source))
    lowerer.provide(source, lowerer.lower(graph_[source].inputs).front());
  const View given = lowerer.lower({&id, 1}).front();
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

Resident Planner::upload(ir::NodeId parameter, const ConcreteGraph& concrete) {
  const ir::Type& type = graph_[parameter].type;
  Resident value{uploads_[parameter].lock(), type.dtype, Layout::dense(ir::to_extents(type.shape))};
  if (value.memory) return value;
  PlanBuilder once(device_, *queue_, target_);
  value = once.compute(once.constant(concrete.value(graph_[parameter])));
  uploads_[parameter] = value.memory;
  return value;
}

Plan Planner::lower(const Segment& segment, const PlanKey& key, const ConcreteGraph& concrete) {
  const auto weight = [&](ir::NodeId id, const std::string& name, const Recipe& recipe,
                          const Undo& undo) {
    return weights_.derived(id, name,
                            [&] { return derive_once(id, name, recipe, undo, concrete); });
  };
  PlanBuilder builder(device_, *queue_, target_, methods_.get());
  Lowerer lowerer(concrete, storage_, builder, weight, &weights_);
  for (auto layout = key.imports.begin(); const ir::NodeId id : segment.imports) {
    lowerer.provide(id, builder.add_input(graph_[id].type.dtype, *layout++));
  }
  std::vector<ir::NodeId> roots = segment.exports;
  for (const std::size_t position : key.outputs) roots.push_back(graph_.outputs()[position].node);
  const std::size_t wanted = roots.size();
  for (const std::size_t position : effects_) roots.push_back(graph_.outputs()[position].node);
  const std::vector<View> results = lowerer.lower(roots);
  for (std::size_t index = 0; index < wanted; ++index)
    builder.add_output(results[index], graph_[roots[index]].type.dtype);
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
                                  : (*typing->segments[place.segment])[place.position];
  };
  const auto value_of = [&](const ir::Node& node) {
    return weights_.value(node.as<ir::Parameter>()->name).get();
  };
  const ConcreteGraph concrete{graph_, type_of, value_of};

  for (auto type = types->begin(); const ir::NodeId id : segment.nodes) {
    const ir::Node& node = graph_[id];
    const bool is_read = split_.places[id].is_integers && node.stage != ir::Stage::run;
    blaming(node.origin, [&] {
      *type = infer(id, typing->symbols, concrete);
      if (is_read && !type->elements) *type = ir::type_of(evaluate_on_host(concrete, id));
    });
    ++type;
  }
  auto plan = std::make_shared<const Plan>(lower(segment, key, concrete));
  return {std::move(plan), &segment == &split_.segments.back() ? nullptr : std::move(typing)};
}

}  // namespace syclone::runtime
