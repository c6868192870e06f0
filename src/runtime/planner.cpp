#include "runtime/planner.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "passes/passes.hpp"

namespace syclone::runtime {
namespace {

Tensor evaluate_constant(ir::Value value) {
  const ir::Graph& graph = value.graph();
  return evaluate_on_host(
      {graph, [&](ir::NodeId id) -> const ir::Type& { return graph[id].type; }, nullptr},
      value.id());
}

std::vector<bool> find_inputs_that_decide_shapes(const ir::Graph& graph,
                                                 const std::vector<int>& uses) {
  std::vector<bool> decides(graph.size());
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    for (std::size_t operand = 0; uses[id] > 0 && operand < node.inputs.size(); ++operand) {
      const ir::Role role = node.op->role(operand);
      if (role == ir::Role::integers || (role == ir::Role::data && decides[id]))
        decides[node.inputs[operand]] = true;
    }
  }
  std::vector<bool> inputs;
  for (const ir::Port& input : graph.inputs()) inputs.push_back(decides[input.node]);
  return inputs;
}

}  // namespace

Planner::Planner(const ir::Graph& model, Device& device, int threads, Precision precision)
    : device_(device),
      queue_(device.make_queue(threads)),
      target_(device.target(threads)),
      graph_(passes::optimize(model, target_, evaluate_constant)),
      storage_(graph_, target_.kernels, precision),
      weights_(model),
      uses_(graph_.use_counts()),
      decides_shapes_(find_inputs_that_decide_shapes(graph_, uses_)) {}

ir::SymbolValues Planner::bind_symbols(const PlanKey& key) const {
  ir::SymbolValues symbols;
  for (std::size_t position = 0; position < key.inputs.size(); ++position) {
    const ir::Port& port = graph_.inputs()[position];
    const ir::Dims& expected = graph_[port.node].type.shape;
    const Shape& shape = key.inputs[position].layout.shape;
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

void Planner::infer_types(const PlanKey& key, const ConcreteGraph& concrete,
                          std::vector<ir::Type>& types) const {
  const ir::SymbolValues symbols = bind_symbols(key);
  const auto infer = [&](const ir::Node& node) {
    if (node.as<ir::Leaf>() != nullptr) {
      ir::Type type = node.type;
      for (ir::Dim& extent : type.shape) extent = extent.evaluate(symbols);
      if (type.elements) {
        for (ir::Dim& element : *type.elements) element = element.evaluate(symbols);
      }
      return type;
    }
    ir::Operands operands;
    for (const ir::NodeId input : node.inputs) {
      if (node.op->role(operands.size()) == ir::Role::integers && !types[input].elements) {
        types[input] = ir::type_of(evaluate_on_host(concrete, input));
      }
      operands.push_back(types[input]);
    }
    ir::Type type = node.op->infer(operands);
    ir::check_limits(type);
    if (type.elements && !all_constant(*type.elements)) type.elements.reset();
    return type;
  };
  for (ir::NodeId id = 0; id < graph_.size(); ++id) {
    if (uses_[id] > 0) types[id] = blaming(graph_[id].origin, [&] { return infer(graph_[id]); });
  }
}

Plan Planner::plan(const PlanKey& key) {
  std::vector<ir::Type> types(graph_.size());
  const auto value = [&](const ir::Node& node) {
    if (const auto* parameter = node.as<ir::Parameter>()) return weights_.value(parameter->name);
    const PlanKey::Input& input = key.inputs.at(node.as<ir::Input>()->position);
    Tensor tensor = Tensor::empty(node.type.dtype, input.layout.shape);
    std::ranges::copy(input.contents, tensor.data<std::byte>());
    return tensor;
  };
  const ConcreteGraph concrete{graph_, [&](ir::NodeId id) -> const ir::Type& { return types[id]; },
                               value};
  infer_types(key, concrete, types);

  // A weight is folded and packed by a plan of its own, whose temporaries go at once.
  const auto weight = [&](ir::NodeId id, const std::string& name, const ir::Recipe& recipe) {
    return weights_.derived(id, name, [&] {
      PlanBuilder once(device_, *queue_, target_);
      return once.compute(recipe(once, Lowerer(concrete, storage_, once).lower({&id, 1}).front()));
    });
  };
  PlanBuilder builder(device_, *queue_, target_);
  Lowerer lowerer(concrete, storage_, builder, weight);
  for (std::size_t position = 0; position < key.inputs.size(); ++position) {
    const ir::Port& input = graph_.inputs()[position];
    lowerer.provide(input.node, builder.add_input(input.info.dtype, key.inputs[position].layout));
  }
  std::vector<ir::NodeId> roots;
  for (const std::size_t position : key.outputs) roots.push_back(graph_.outputs()[position].node);
  const std::vector<ir::View> results = lowerer.lower(roots);
  for (std::size_t index = 0; index < roots.size(); ++index)
    builder.add_output(results[index], types[roots[index]].dtype);
  return builder.finish();
}

}  // namespace syclone::runtime
