#include "onnx/io/import.hpp"

#include <mutex>

#include "core/fork.hpp"
#include "ir/ports.hpp"
#include "onnx/io/export.hpp"
#include "onnx/io/ports.hpp"
#include "onnx/translate/operators.hpp"
#include "onnx/translate/translator.hpp"
#include "ops/outline.hpp"
#include "ops/trace.hpp"
#include "runtime/plan/lowerer.hpp"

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

/// The main graph's inputs that have no initializer.
std::vector<TensorInfo> required_inputs(const Source& source) {
  std::vector<TensorInfo> inputs;
  for (const auto& declared : source.model.graph().input()) {
    if (!source.initializers.contains(declared.name())) inputs.push_back(read_port(declared));
  }
  return inputs;
}

ir::StoredTensor widen_stored(const ir::StoredTensor& narrow) {
  if (narrow.dtype() != DType::float16) return narrow;
  ir::Graph graph;
  return ir::StoredTensor(runtime::evaluate_constant(widen_float16(graph.constant(narrow.get()))));
}

/// The program refers to `source`.
std::shared_ptr<const ir::Program> translate_model(const Source& source,
                                                   const std::set<std::string>& weights,
                                                   Mode mode = {},
                                                   const std::set<std::string>& trained = {}) {
  auto program = std::make_shared<ir::Program>();
  const bool widens = mode.widens_float16;
  Translator translator(
      std::make_shared<const Dialect>(Dialect{source, source.opsets, std::move(mode)}));
  ir::InputShapes shapes;
  for (const TensorInfo& input : required_inputs(source)) {
    blaming(concat("input '", input.name, "'"), [&] { translator.add_input(input.name); });
    program->input_shapes.push_back(input.has_shape ? std::optional(shapes.of(input))
                                                    : std::nullopt);
  }
  for (const auto& [name, stored] : source.initializers) {
    translator.add_input(name);
    // A matrix that does not train stays narrow, and is widened where it is read.
    const bool is_widened = widens && (stored.shape().size() < 2 || trained.contains(name));
    const ir::StoredTensor tensor = is_widened ? widen_stored(stored) : stored;
    const bool is_parameter = weights.contains(name) || holds_codes(tensor);
    program->initializers.push_back(
        {name, is_parameter
                   ? ir::OpPtr(std::make_shared<ir::Parameter>(name, tensor))
                   : std::make_shared<ir::Constant>(source.strings.codes_of(owned(tensor)))});
  }
  for (const auto& node : source.model.graph().node()) translator.add_node(node);
  for (const auto& output : source.model.graph().output())
    blaming(concat("output '", output.name(), "'"), [&] { translator.add_output(output.name()); });
  program->main = std::move(translator).finish();
  return program;
}

template <class Action>
void tracing(ir::Graph& graph, const std::string& origin, const Action& action) {
  graph.set_origin(origin);
  blaming(origin, action);
}

ir::Values add_inputs(const Source& source, const ir::Program& program, ir::Graph& graph) {
  ir::Values values;
  for (const TensorInfo& input : required_inputs(source)) {
    tracing(graph, concat("input '", input.name, "'"), [&] {
      const std::optional<ir::Dims>& shape = program.input_shapes[values.size()];
      if (!shape || input.is_sequence || input.is_optional || input.key_dtype)
        throw Undecided("it is no tensor of a known rank");
      values.push_back(graph.add_input(input, *shape));
    });
  }
  return values;
}

/// Traces a whole model as one graph. Throws `Undecided` if its structure depends on a run.
void trace_whole(const Source& source, const ir::Program& program,
                 ops::Tracer::ControlFlow control_flow, ir::Graph& graph,
                 const InputMaker& make_inputs = {}, bool widens = false) {
  const auto adjust = [&](ir::Value value) { return widens ? widen_float16(value) : value; };
  std::vector<ir::Traced> arguments(program.input_shapes.size());
  for (const ir::Program::Initializer& initializer : program.initializers) {
    tracing(graph, concat("initializer '", initializer.name, "'"),
            [&] { arguments.emplace_back(adjust(graph.add(initializer.leaf))); });
  }
  std::ranges::transform(make_inputs ? make_inputs(graph) : add_inputs(source, program, graph),
                         arguments.begin(), adjust);
  const std::vector<ir::Traced> results =
      ops::Tracer(graph, control_flow).trace(program.main, std::move(arguments));
  for (auto result = results.begin(); onnx::ValueInfoProto output : source.model.graph().output()) {
    tracing(graph, concat("output '", output.name(), "'"), [&] {
      if (!std::holds_alternative<ir::Value>(*result)) throw Undecided("an output is no tensor");
      if (widens && output.type().tensor_type().elem_type() == onnx::TensorProto::FLOAT16)
        output.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
      add_output(output, ir::tensor_in(*result++));
    });
  }
}

}  // namespace

ir::Model import_model(const std::shared_ptr<const Source>& source) {
  ir::Model model;
  model.source = [source] { return source; };
  model.strings = {source, &source->strings};
  for (const auto& input : source->model.graph().input()) {
    blaming(concat("input '", input.name(), "'"), [&] {
      const bool has_default = source->initializers.contains(input.name());
      require(has_default || input.has_type(), "it declares no type");
      const TensorInfo info = read_port(input);
      require(!info.key_dtype || !info.is_sequence, "no operator takes a sequence of maps");
      (has_default ? model.defaulted_inputs : model.inputs).push_back(info);
    });
  }
  require(!source->model.graph().output().empty(), "it has no outputs");
  for (const auto& output : source->model.graph().output()) {
    require(!output.name().empty(), "one of its outputs has no name");
    blaming(concat("output '", output.name(), "'"), [&] {
      const TensorInfo& info = model.outputs.emplace_back(read_port(output));
      if (info.key_dtype && info.is_sequence) model.keys[info.name] = find_keys(*source, info);
    });
  }
  const std::set<std::string> weights = find_weights(*source);
  for (const std::string& name : weights) {
    const ir::StoredTensor& tensor = source->initializers.at(name);
    model.weights.push_back({name, tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}});
  }

  const auto translate = [source] {
    return translate_model(*source, find_weights(*source), {.stores_constants = true});
  };
  auto program = translate();
  try {
    ir::Graph graph;
    trace_whole(*source, *program, ops::Tracer::ControlFlow::undecided, graph);
    model.graph = std::move(graph);
    std::ranges::transform(model.graph->outputs(), model.outputs.begin(), &ir::Port::info);
    // Few runs of such a model need the program, so it is not worth keeping.
    model.program = translate;
  } catch (const Undecided&) {
    model.program = [source, program] { return program; };
  }
  return model;
}

ir::Model adopt_graph(ir::Graph graph) {
  ir::Model model;
  for (const ir::Port& input : graph.inputs()) model.inputs.push_back(input.info);
  for (const ir::Port& output : graph.outputs()) model.outputs.push_back(output.info);
  ir::require_numbers(model.inputs);
  ir::require_numbers(model.outputs);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const auto* parameter = graph[id].as<ir::Parameter>();
    if (parameter != nullptr && !parameter->is_anonymous && is_float(graph[id].type.dtype))
      model.weights.push_back(ir::describe(parameter->name, graph[id].type));
  }
  std::ranges::sort(model.weights, {}, &TensorInfo::name);

  struct Written {
    ir::Graph graph;
    Mutex mutex{};
    std::shared_ptr<const Source> source{};
  };
  const auto written = std::make_shared<Written>(graph);
  model.program = [written] {
    return std::make_shared<const ir::Program>(ops::outline(written->graph));
  };
  model.source = [written] {
    const std::scoped_lock lock(written->mutex);
    if (!written->source) written->source = export_graph(written->graph);
    return written->source;
  };
  model.graph = std::move(graph);
  return model;
}

TracedModel trace_model(const Source& source, Mode mode, const std::set<std::string>& more_weights,
                        const InputMaker& make_inputs) {
  TracedModel traced;
  mode.visit_statistic = [&](const std::string& name, ir::Value next) {
    traced.statistics.insert(name);
    // A layer that is applied again keeps the statistics of its first batch.
    if (next) traced.updates.emplace(name, next.id());
  };
  std::set<std::string> weights = find_weights(source);
  weights.insert(more_weights.begin(), more_weights.end());
  try {
    trace_whole(source, *translate_model(source, weights, mode, more_weights),
                ops::Tracer::ControlFlow::as_ops, traced.graph, make_inputs, mode.widens_float16);
  } catch (const Undecided& undecided) {
    fail(traced.graph.origin(), ": a gradient needs the model's structure before it runs, but ",
         undecided.what());
  }
  return traced;
}

}  // namespace syclone::interchange
