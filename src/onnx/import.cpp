#include "onnx/import.hpp"

#include <set>

#include "onnx/interpreter.hpp"
#include "onnx/ports.hpp"
#include "onnx/tracer.hpp"

namespace syclone::interchange {
namespace {

/// Float arrays are weights. Scalars, integers and a resize's scales shape the computation, so
/// passes may read them.
std::set<std::string> find_weights(const Source& source) {
  std::set<std::string> names;
  for (const auto& [name, tensor] : source.initializers) {
    if (is_float(tensor.dtype()) && !tensor.shape().empty()) names.insert(name);
  }
  for (const auto& node : source.model.graph().node()) {
    if (node.op_type() != "Resize" && node.op_type() != "Upsample") continue;
    for (int index = 1; index < node.input_size(); ++index) names.erase(node.input(index));
  }
  return names;
}

/// Quantised weights are no more for passes to read than others.
bool holds_codes(const ir::StoredTensor& tensor) {
  constexpr std::int64_t min_elements = 4096;
  return (tensor.dtype() == DType::int8 || tensor.dtype() == DType::uint8) &&
         tensor.shape().size() > 1 && element_count(tensor.shape()) >= min_elements;
}

/// Traces the whole model as one graph. Throws `Undecided` if its structure depends on a run.
ir::Graph trace_whole(const Source& source, const std::vector<TensorInfo>& inputs,
                      const std::set<std::string>& weights) {
  ir::Graph graph;
  Scope scope{source.opsets};
  const auto about = [&](const std::string& origin, const auto& action) {
    graph.set_origin(origin);
    blaming(origin, action);
  };
  for (const auto& initializer : source.initializers) {
    const std::string& name = initializer.first;
    about(concat("initializer '", name, "'"), [&] {
      scope.define(name, weights.contains(name) || holds_codes(initializer.second)
                             ? graph.add(std::make_shared<ir::Parameter>(name, initializer.second))
                             : graph.constant(initializer.second.get()));
    });
  }
  InputReader reader(graph);
  for (const TensorInfo& input : inputs) {
    if (!input.has_shape || input.is_sequence || input.is_optional)
      throw Undecided("an input's rank is open");
    about(concat("input '", input.name, "'"), [&] { scope.define(input.name, reader.add(input)); });
  }
  Tracer tracer(graph, source);
  for (const auto& node : source.model.graph().node())
    about(origin_of(node), [&] { tracer.add_node(node, scope); });
  for (const auto& output : source.model.graph().output()) {
    about(concat("output '", output.name(), "'"), [&] {
      const Traced traced = scope.find(output.name());
      if (!std::holds_alternative<ir::Value>(traced)) throw Undecided("an output is no tensor");
      add_output(output, item_in(traced));
    });
  }
  return graph;
}

}  // namespace

ir::Model import_model(ParsedModel parsed, const Folder& folder) {
  const auto source = std::make_shared<const Source>(std::move(parsed), folder);
  ir::Model model{.operators = source->operators};
  model.make_interpreter = [source](ir::Executor& executor) {
    return make_interpreter(source, executor);
  };

  for (const auto& input : source->model.graph().input()) {
    blaming(concat("input '", input.name(), "'"), [&] {
      const bool has_default = source->initializers.contains(input.name());
      require(has_default || input.has_type(), "it declares no type");
      (has_default ? model.defaulted_inputs : model.inputs).push_back(read_port(input));
    });
  }
  require(!source->model.graph().output().empty(), "it has no outputs");
  for (const auto& output : source->model.graph().output()) {
    require(!output.name().empty(), "one of its outputs has no name");
    model.outputs.push_back(
        blaming(concat("output '", output.name(), "'"), [&] { return read_port(output); }));
  }
  const std::set<std::string> weights = find_weights(*source);
  for (const std::string& name : weights) {
    const ir::StoredTensor& tensor = source->initializers.at(name);
    model.weights.push_back({name, tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}});
  }

  try {
    model.graph = trace_whole(*source, model.inputs, weights);
    std::ranges::transform(model.graph->outputs(), model.outputs.begin(), &ir::Port::info);
  } catch (const Undecided&) {  // NOLINT(bugprone-empty-catch): the interpreter takes all runs.
  }
  return model;
}

}  // namespace syclone::interchange
