#include "runtime/planner.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "ops/view.hpp"
#include "passes/passes.hpp"

namespace syclone::runtime {
namespace {

Tensor evaluate_constant(ir::Value value) {
  const ir::Graph& graph = value.graph();
  return evaluate_on_host(
      {graph, [&](ir::NodeId id) -> const ir::Type& { return graph[id].type; }, nullptr},
      value.id());
}

}  // namespace

Planner::Planner(const ir::Graph& model, Device& device, const Settings& settings)
    : device_(device),
      queue_(device.make_queue(settings.threads)),
      target_(device.target(settings.threads)),
      methods_(settings.methods),
      graph_(passes::optimize(model, target_, settings.precision, evaluate_constant)),
      uses_(graph_.use_counts()),
      storage_(graph_, target_.kernels, settings.precision),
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

Resident Planner::derive(ir::NodeId id, const ir::Recipe& recipe, const ir::Undo& undo,
                         const ConcreteGraph& concrete) {
  // A weight is folded and packed by a plan of its own, whose temporaries go at once.
  PlanBuilder once(device_, *queue_, target_);
  const ir::View given = Lowerer(concrete, storage_, once).lower({&id, 1}).front();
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
          ir::View original = builder.allocate(dtype, shape);
          undo(builder, builder.resident(made), original.with(layout));
          return original;
        });
      });
  return made;
}

Plan Planner::lower(const Segment& segment, const PlanKey& key, const ConcreteGraph& concrete) {
  const auto weight = [&](ir::NodeId id, const std::string& name, const ir::Recipe& recipe,
                          const ir::Undo& undo) {
    return weights_.derived(id, name, [&] { return derive(id, recipe, undo, concrete); });
  };
  PlanBuilder builder(device_, *queue_, target_, methods_.get());
  Lowerer lowerer(concrete, storage_, builder, weight);
  for (auto layout = key.imports.begin(); const ir::NodeId id : segment.imports) {
    lowerer.provide(id, builder.add_input(graph_[id].type.dtype, *layout++));
  }
  std::vector<ir::NodeId> roots = segment.exports;
  for (const std::size_t position : key.outputs) roots.push_back(graph_.outputs()[position].node);
  for (auto id = roots.begin(); const ir::View& result : lowerer.lower(roots)) {
    builder.add_output(result, graph_[*id++].type.dtype);
  }
  return builder.finish();
}

Planned Planner::plan(const PlanKey& key) {
  auto typing =
      std::make_shared<Typing>(key.earlier ? *key.earlier : Typing{bind_symbols(key), {}});
  const Segment& segment = split_.segments[typing->segments.size()];
  const auto types = std::make_shared<std::vector<ir::Type>>(segment.nodes.size());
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
    blaming(graph_[id].origin, [&] {
      *type = infer(id, typing->symbols, concrete);
      if (split_.places[id].is_integers && graph_[id].stage != ir::Stage::run && !type->elements) {
        *type = ir::type_of(evaluate_on_host(concrete, id));
      }
    });
    ++type;
  }
  auto plan = std::make_shared<const Plan>(lower(segment, key, concrete));
  return {std::move(plan), &segment == &split_.segments.back() ? nullptr : std::move(typing)};
}

}  // namespace syclone::runtime
