#include "onnx/io/import.hpp"

#include <mutex>

#include "core/fork.hpp"
#include "onnx/io/export.hpp"
#include "onnx/trace/interpreter.hpp"
#include "onnx/io/ports.hpp"
#include "onnx/trace/tracer.hpp"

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
void trace_whole(const Source& source, const std::set<std::string>& weights,
                 const TraceOptions& options, ir::Graph& graph) {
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
  for (const auto& declared : source.model.graph().input()) {
    if (source.initializers.contains(declared.name())) continue;
    about(concat("input '", declared.name(), "'"), [&] {
      const TensorInfo input = read_port(declared);
      if (!input.has_shape || input.is_sequence || input.is_optional)
        throw Undecided("it is no tensor of a known rank");
      scope.define(input.name, reader.add(input));
    });
  }
  Tracer tracer(graph, source, options);
  for (const auto& node : source.model.graph().node())
    about(origin_of(node), [&] { tracer.add_node(node, scope); });
  for (const auto& output : source.model.graph().output()) {
    about(concat("output '", output.name(), "'"), [&] {
      const Traced traced = scope.find(output.name());
      if (!std::holds_alternative<ir::Value>(traced)) throw Undecided("an output is no tensor");
      add_output(output, item_in(traced));
    });
  }
}

/// Gives a model its source, and the interpreter of that.
void attach(ir::Model& model, const SourceProvider& source) {
  model.source = source;
  model.make_interpreter = [source](ir::Executor& executor) {
    return make_interpreter(source, executor);
  };
}

}  // namespace

ir::Model import_model(const std::shared_ptr<const Source>& source) {
  ir::Model model;
  attach(model, [source] { return source; });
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
    ir::Graph graph;
    trace_whole(*source, weights, {}, graph);
    model.graph = std::move(graph);
    std::ranges::transform(model.graph->outputs(), model.outputs.begin(), &ir::Port::info);
  } catch (const Undecided&) {  // NOLINT(bugprone-empty-catch): the interpreter takes all runs.
  }
  return model;
}

ir::Model adopt_graph(ir::Graph graph) {
  if (graph.needs(&ir::Op::is_control_flow)) return import_model(export_graph(graph));
  ir::Model model;
  for (const ir::Port& input : graph.inputs()) model.inputs.push_back(input.info);
  for (const ir::Port& output : graph.outputs()) model.outputs.push_back(output.info);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const auto* parameter = graph[id].as<ir::Parameter>();
    if (parameter != nullptr && is_float(graph[id].type.dtype))
      model.weights.push_back(describe(parameter->name, graph[id].type));
  }
  std::ranges::sort(model.weights, {}, &TensorInfo::name);

  struct Written {
    ir::Graph graph;
    Mutex mutex{};
    std::shared_ptr<const Source> source{};
  };
  attach(model, [written = std::make_shared<Written>(graph)] {
    const std::scoped_lock lock(written->mutex);
    if (!written->source) written->source = export_graph(written->graph);
    return written->source;
  });
  model.graph = std::move(graph);
  return model;
}

TracedModel trace_model(const Source& source, TraceOptions options,
                        const std::set<std::string>& more_weights) {
  TracedModel traced;

  options.keeps_control_flow = true;
  options.visit_statistic = [&](const std::string& name, ir::Value next) {
    traced.statistics.insert(name);
    // A layer that is applied again keeps the statistics of its first batch.
    if (next) traced.updates.emplace(name, next.id());
  };
  std::set<std::string> weights = find_weights(source);
  weights.insert(more_weights.begin(), more_weights.end());
  try {
    trace_whole(source, weights, options, traced.graph);
  } catch (const Undecided& undecided) {
    fail(traced.graph.origin(), ": a gradient needs the model's structure before it runs, but ",
         undecided.what());
  }

  return traced;
}

}  // namespace syclone::interchange
