#include "onnx/trace/tracer.hpp"

#include "onnx/trace/schema.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::interchange {
namespace {

using ir::Value;
using Attributes = std::map<std::string, const onnx::AttributeProto*>;

constexpr int max_nodes = 1'000'000;

/// Replaces references to a function's attributes, and drops those that the call leaves out.
void put_attributes(onnx::GraphProto& graph, const Attributes& given) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    google::protobuf::RepeatedPtrField<onnx::AttributeProto> attributes;
    attributes.Swap(node.mutable_attribute());
    for (onnx::AttributeProto& attribute : attributes) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) put_attributes(*attribute.mutable_g(), given);
        *node.add_attribute() = std::move(attribute);
      } else if (const auto found = given.find(attribute.ref_attr_name()); found != given.end()) {
        (*node.add_attribute() = *found->second).set_name(attribute.name());
      }
    }
  }
}

Body instantiate(const onnx::FunctionProto& function, const onnx::NodeProto& call,
                 const Opsets& opsets) {
  require(call.input_size() <= function.input_size(), "it has ", call.input_size(),
          " inputs: expected at most ", function.input_size());
  Body body{{}, with_imports(opsets, function.opset_import())};
  *body.graph.mutable_node() = function.node();
  for (const std::string& name : function.input()) body.graph.add_input()->set_name(name);
  for (int index = 0; index < std::min(function.output_size(), call.output_size()); ++index) {
    body.graph.add_output()->set_name(call.output(index).empty() ? "" : function.output(index));
  }
  Attributes given;
  for (const auto& fallback : function.attribute_proto()) given[fallback.name()] = &fallback;
  for (const auto& attribute : call.attribute()) given[attribute.name()] = &attribute;
  put_attributes(body.graph, given);
  return body;
}

std::vector<Traced> inputs_of(const onnx::NodeProto& node, Scope& scope) {
  std::vector<Traced> inputs;
  for (const std::string& name : node.input()) inputs.push_back(scope.find(name));
  return inputs;
}

bool is_sparse(const Traced& input) {
  return std::holds_alternative<Value>(input) && ops::as_sparse(std::get<Value>(input));
}

std::int64_t read_integer(Value value) {
  const auto& elements = value.type().elements;
  if (!elements || elements->size() != 1) throw Undecided("a condition or position is not known");
  return elements->front().value();
}

}  // namespace

void fail_undefined(const std::string& name) {
  fail("'", name, "' is not an input, an initializer or a node's output");
}

void Scope::define(const std::string& name, Traced value) {
  require(values.emplace(name, std::move(value)).second, "'", name, "' is defined twice");
}

Traced Scope::find(const std::string& name) {
  if (name.empty()) return {};
  if (const auto found = values.find(name); found != values.end()) return found->second;
  if (!outer) fail_undefined(name);
  return outer(name);
}

void Tracer::add_node(const onnx::NodeProto& node, Scope& scope) {
  require(++node_count_ <= max_nodes, "the model is past the limit of ", max_nodes, " nodes");
  std::vector<Traced> outputs = apply(node, scope);
  for (int index = 0; index < node.output_size(); ++index) {
    if (node.output(index).empty()) continue;
    require(index < std::ssize(outputs), "its output '", node.output(index), "' is not supported");
    scope.define(node.output(index), std::move(outputs[index]));
  }
}

std::optional<Body> Tracer::body_of(const onnx::NodeProto& node, Scope& scope) const {
  if (const auto* local = source_.local_function(node))
    return instantiate(*local, node, scope.opsets);
  if (ir::find_operator(operator_of(node)) != nullptr) return std::nullopt;
  const auto function = standard_function(node, inputs_of(node, scope), scope.opsets);
  return function ? std::optional(instantiate(*function, node, scope.opsets)) : std::nullopt;
}

std::vector<Traced> Tracer::apply(const onnx::NodeProto& node, Scope& scope) {
  std::vector<Traced> inputs = inputs_of(node, scope);
  const std::string name = operator_of(node);
  if (source_.local_function(node) == nullptr) {
    check_node(node, inputs, scope.opsets);
    if (std::ranges::any_of(inputs, is_sparse))
      return define(ops::find_sparse_definition(name), node, std::move(inputs), scope);
    if (is_container_operator(name)) {
      const auto make = [&](std::int64_t number, DType dtype) {
        return graph_.scalar(static_cast<double>(number), dtype);
      };
      return {apply_to_container(name, std::move(inputs), read_integer, make)};
    }
    if (name == "If" && item_in(inputs.at(0)).scalar()) {
      const char* branch = read_integer(item_in(inputs.at(0))) != 0 ? "then_branch" : "else_branch";
      const auto outer = [&](const std::string& captured) { return scope.find(captured); };
      return inline_graph(subgraph(node, branch), {}, {scope.opsets, scope.depth + 1, outer});
    }
    if (name == "If" || name == "Loop" || name == "Scan")
      return trace_control_flow(node, inputs, scope);
    if (const ir::Definition* definition = ir::find_operator(name))
      return define(*definition, node, std::move(inputs), scope);
  }
  const std::optional<Body> body = body_of(node, scope);
  if (!body) fail("the operator ", name, " is not supported with these inputs and attributes");
  return inline_graph(body->graph, std::move(inputs), {body->opsets, scope.depth + 1});
}

ir::Values Tracer::define_in_mode(const ir::Definition& definition, const std::string& name,
                                  ir::Call& call) const {
  if (name == "Dropout" && !options_.drops_out) call.inputs.resize(1);
  if (name != "BatchNormalization") return definition(call);
  if (options_.batch_statistics)
    call.attributes["training_mode"] = std::int64_t{*options_.batch_statistics};
  ir::Values outputs = definition(call);
  const bool moves_on = outputs.size() > 1;
  for (const std::size_t input : {3, 4}) {
    if (!moves_on && options_.batch_statistics) outputs.push_back(call[input]);
    if (const auto* parameter = call[input].as<ir::Parameter>();
        parameter != nullptr && options_.visit_statistic)
      options_.visit_statistic(parameter->name, moves_on ? outputs[input - 2] : Value());
  }
  return outputs;
}

std::vector<Traced> Tracer::define(const ir::Definition& definition, const onnx::NodeProto& node,
                                   std::vector<Traced> inputs, const Scope& scope) {
  ir::Call call{graph_,
                version_for(node, scope.opsets),
                {},
                {},
                static_cast<std::size_t>(node.output_size())};
  while (call.output_count > 1 && node.output(static_cast<int>(call.output_count) - 1).empty() &&
         node.op_type() != "Split") {
    --call.output_count;
  }
  // Definitions see a sequence as a list of inputs or outputs.
  if (node.op_type() == "ConcatFromSequence") {
    call.inputs = sequence_in(inputs.at(0));
  } else {
    for (const Traced& input : inputs)
      call.inputs.push_back(input.index() == 0 ? Value() : item_in(input));
  }
  for (const auto& attribute : node.attribute()) {
    call.attributes[attribute.name()] =
        blaming(concat("attribute '", attribute.name(), "'"), [&] { return read(attribute); });
  }
  const std::vector<Value> outputs = define_in_mode(definition, operator_of(node), call);
  if (find_schema(node, scope.opsets) == nullptr) {
    for (const auto& [name, value] : call.attributes)
      require(call.heeded.contains(name), "the attribute '", name, "' is not supported");
  }
  if (node.op_type() == "SplitToSequence") return {outputs};
  std::vector<Traced> results;
  for (const Value output : outputs) {
    const int index = static_cast<int>(results.size());
    require(output || index >= node.output_size() || node.output(index).empty(), "its output ",
            index, " is not supported");
    results.push_back(output ? Traced(output) : Traced());
  }
  return results;
}

std::vector<Traced> Tracer::inline_graph(const onnx::GraphProto& graph, std::vector<Traced> inputs,
                                         Scope scope) {
  require(scope.depth <= max_call_depth, "functions and graphs are nested past the limit of ",
          max_call_depth);
  inputs.resize(graph.input_size());
  for (int index = 0; index < graph.input_size(); ++index)
    scope.define(graph.input(index).name(), inputs[index]);
  for (const auto& [name, tensor] : read_initializers(graph, source_.folder))
    scope.define(name, graph_.constant(tensor));
  for (const onnx::NodeProto& node : graph.node()) add_node(node, scope);
  std::vector<Traced> outputs;
  for (const auto& output : graph.output()) outputs.push_back(scope.find(output.name()));
  return outputs;
}

ir::Attribute Tracer::read(const onnx::AttributeProto& attribute) const {
  using Proto = onnx::AttributeProto;
  switch (attribute.type()) {
    case Proto::INT: return attribute.i();
    case Proto::FLOAT: return attribute.f();
    case Proto::STRING: return attribute.s();
    case Proto::TENSOR: return read_tensor(attribute.t(), source_.folder);
    case Proto::SPARSE_TENSOR: return read_sparse_tensor(attribute.sparse_tensor(), source_.folder);
    case Proto::INTS: return ir::Integers(attribute.ints().begin(), attribute.ints().end());
    case Proto::FLOATS:
      return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
    case Proto::STRINGS:
      return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
    default: fail("its type, ", Proto::AttributeType_Name(attribute.type()), ", is not supported");
  }
}

}  // namespace syclone::interchange
