#include "runtime/state/specialize.hpp"

#include <algorithm>

#include "ops/build.hpp"
#include "ops/trace.hpp"
#include "passes/passes.hpp"

namespace syclone::runtime {
namespace {

/// For a comparison of sizes, what is not negative if it holds.
std::optional<ir::Dim> margin_of(ir::Value condition) {
  while (ops::is_reshaping(condition.node())) condition = condition.input(0);
  if (!ops::is(condition, Fn::less) && !ops::is(condition, Fn::less_equal)) return std::nullopt;
  const auto& left = condition.input(0).type().elements;
  const auto& right = condition.input(1).type().elements;
  if (!left || !right || left->size() != 1 || right->size() != 1) return std::nullopt;
  const ir::Dim margin = right->front() - left->front() - (ops::is(condition, Fn::less) ? 1 : 0);
  return margin.is_evaluable() ? std::optional(margin) : std::nullopt;
}

Specialized trace_branches(const ir::Model& model, const Flags& flags, const StepInputs& sample) {
  const std::shared_ptr<const ir::Program> program = model.program();
  Specialized result;
  ir::Graph& graph = result.graph;
  std::vector<ir::Traced> arguments;
  for (const TensorInfo& input : model.inputs) {
    const std::optional<ir::Dims>& shape = program->input_shapes[arguments.size()];
    if (!shape || input.is_sequence || input.is_optional)
      throw Undecided(concat("input '", input.name, "' is no tensor of a known rank"));
    ir::Value value = graph.add_input(input, *shape);
    if (const auto flag = flags.find(arguments.size()); flag != flags.end())
      value = ops::raise_rank(graph.scalar(flag->second ? 1 : 0, DType::boolean), value.rank());
    arguments.emplace_back(value);
  }
  for (const ir::Program::Initializer& initializer : program->initializers) {
    graph.set_origin(concat("initializer '", initializer.name, "'"));
    arguments.emplace_back(graph.add(initializer.leaf));
  }

  const ir::SymbolValues symbols = bind_symbols(input_shapes_of(graph), sample);
  ops::Tracer tracer(graph);
  tracer.assume = [&](ir::Value condition) -> std::optional<bool> {
    const std::optional<ir::Dim> margin = margin_of(condition);
    if (!margin) return std::nullopt;
    const bool holds = margin->evaluate(symbols) >= 0;
    result.assumptions.push_back(holds ? *margin : *margin * -1 - 1);
    return holds;
  };
  for (auto output = model.outputs.begin();
       const ir::Traced& traced : tracer.trace(program->main, std::move(arguments))) {
    if (!std::holds_alternative<ir::Value>(traced)) throw Undecided("an output is no tensor");
    graph.add_output(*output++, ir::tensor_in(traced));
  }
  return result;
}

}  // namespace

bool Specialized::holds_for(const StepInputs& inputs) const {
  if (assumptions.empty()) return true;
  const ir::SymbolValues symbols = bind_symbols(input_shapes_of(graph), inputs);
  return std::ranges::all_of(assumptions,
                             [&](const ir::Dim& dim) { return dim.evaluate(symbols) >= 0; });
}

Specialized specialize(const ir::Model& model, const Flags& flags, const StepInputs& sample) {
  const bool is_whole = model.graph && !model.graph->needs(&ir::Op::is_control_flow);
  Specialized result = is_whole ? Specialized{} : trace_branches(model, flags, sample);
  result.graph =
      passes::recognise_layers(is_whole ? *model.graph : result.graph, evaluate_constant);
  return result;
}

bool is_stand_in(const ir::Graph& graph, std::size_t output) {
  const ir::Node& node = graph[graph.outputs()[output].node];
  return node.is_fixed() && product(node.type.shape) == 0;
}

}  // namespace syclone::runtime
