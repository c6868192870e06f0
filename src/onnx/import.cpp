#include "onnx/import.hpp"

#include <map>
#include <tuple>
#include <unordered_map>

#include "core/error.hpp"
#include "graph/registry.hpp"
#include "onnx/ports.hpp"
#include "onnx/schema.hpp"

namespace syclone::interchange {
namespace {

using ir::Value;

constexpr int oldest_opset = 7;
constexpr int max_call_depth = 64;
constexpr int max_nodes = 1'000'000;

std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

/// The names that the nodes of a graph, or of one call of a function, can see.
struct Scope {
  void import_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
    const int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
    for (const auto& opset : imports) {
      const std::string domain = canonical_domain(opset.domain());
      require(!domain.empty() || (oldest_opset <= opset.version() && opset.version() <= newest),
              "it uses opset ", opset.version(), ": expected one from ", oldest_opset, " to ",
              newest);
      opsets[domain] = static_cast<int>(opset.version());
    }
  }

  void define(const std::string& name, Value value) {
    require(values.emplace(name, value).second, "'", name, "' is defined twice");
  }

  [[nodiscard]] Value find(const std::string& name) const {
    if (name.empty()) return {};
    const auto found = values.find(name);
    require(found != values.end(), "'", name,
            "' is not an input, an initializer or an earlier node's output");
    return found->second;
  }

  /// A function's node as this call means it: with the call's attributes, and its omitted inputs.
  [[nodiscard]] onnx::NodeProto instantiate(const onnx::NodeProto& node) const {
    onnx::NodeProto instance = node;
    instance.clear_attribute();
    for (const auto& attribute : node.attribute()) {
      if (attribute.ref_attr_name().empty()) {
        *instance.add_attribute() = attribute;
      } else if (const auto given = attributes.find(attribute.ref_attr_name());
                 given != attributes.end()) {
        (*instance.add_attribute() = *given->second).set_name(attribute.name());
      }
    }
    for (std::string& input : *instance.mutable_input()) {
      if (!find(input)) input.clear();
    }
    return instance;
  }

  std::unordered_map<std::string, Value> values;
  std::map<std::string, const onnx::AttributeProto*> attributes;
  std::map<std::string, int> opsets;
  int depth = 0;
};

std::string origin_of(const onnx::NodeProto& node) {
  if (!node.name().empty() || node.output().empty())
    return concat("node '", node.name(), "' (", node.op_type(), ")");
  return concat("the ", node.op_type(), " node that makes '", node.output(0), "'");
}

class Importer {
 public:
  Importer(ir::Graph& graph, const onnx::ModelProto& model, const Folder& folder)
      : graph_(graph), folder_(folder) {
    for (const auto& function : model.functions()) {
      functions_[{canonical_domain(function.domain()), function.name(), function.overload()}] =
          &function;
    }
  }

  void add_node(const onnx::NodeProto& node, Scope& scope) {
    require(++node_count_ <= max_nodes, "the model is past the limit of ", max_nodes, " nodes");
    std::vector<Value> inputs;
    for (const std::string& name : node.input()) inputs.push_back(scope.find(name));
    const std::vector<Value> outputs = apply(node, inputs, scope);
    for (int index = 0; index < node.output_size(); ++index) {
      if (node.output(index).empty()) continue;
      require(index < std::ssize(outputs) && outputs[index], "its output '", node.output(index),
              "' is not supported");
      scope.define(node.output(index), outputs[index]);
    }
  }

 private:
  std::vector<Value> apply(const onnx::NodeProto& node, const std::vector<Value>& inputs,
                           const Scope& scope) {
    const std::string domain = canonical_domain(node.domain());
    if (const auto local = functions_.find({domain, node.op_type(), node.overload()});
        local != functions_.end()) {
      return call(*local->second, node, inputs, scope);
    }
    const auto imported = scope.opsets.find(domain);
    const int opset = imported == scope.opsets.end() ? 0 : imported->second;
    const std::string name = domain.empty() ? node.op_type() : concat(domain, ".", node.op_type());
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset, domain);
    require(schema != nullptr, "unknown operator '", name, "': expected one of the ONNX standard",
            domain.empty() ? concat(" at opset ", opset) : "", ", or a function of the model");
    check_node(*schema, node, inputs);

    if (const ir::Definition* define = domain.empty() ? ir::find_operator(name) : nullptr) {
      ir::Call call{graph_, opset, inputs, {}, static_cast<std::size_t>(node.output_size())};
      for (const auto& attribute : node.attribute()) {
        call.attributes[attribute.name()] =
            blaming(concat("attribute '", attribute.name(), "'"), [&] { return read(attribute); });
      }
      return (*define)(call);
    }
    const auto body = standard_body(*schema, node, inputs, opset);
    if (!body) fail("the operator ", name, " is not supported");
    return call(*body, node, inputs, scope);
  }

  std::vector<Value> call(const onnx::FunctionProto& function, const onnx::NodeProto& node,
                          const std::vector<Value>& inputs, const Scope& caller) {
    require(caller.depth < max_call_depth, "function calls are nested past the limit of ",
            max_call_depth);
    require(std::ssize(inputs) <= function.input_size(), "it has ", inputs.size(),
            " inputs: expected at most ", function.input_size());
    Scope scope{.values = {}, .attributes = {}, .opsets = caller.opsets, .depth = caller.depth + 1};
    scope.import_opsets(function.opset_import());
    for (int index = 0; index < function.input_size(); ++index) {
      scope.define(function.input(index), index < std::ssize(inputs) ? inputs[index] : Value());
    }
    for (const auto& fallback : function.attribute_proto())
      scope.attributes[fallback.name()] = &fallback;
    for (const auto& given : node.attribute()) scope.attributes[given.name()] = &given;

    for (const auto& inner : function.node()) add_node(scope.instantiate(inner), scope);
    std::vector<Value> outputs;
    for (const std::string& name : function.output()) outputs.push_back(scope.values[name]);
    return outputs;
  }

  [[nodiscard]] ir::Attribute read(const onnx::AttributeProto& attribute) const {
    using Proto = onnx::AttributeProto;
    switch (attribute.type()) {
      case Proto::INT: return attribute.i();
      case Proto::FLOAT: return attribute.f();
      case Proto::STRING: return attribute.s();
      case Proto::TENSOR: return read_tensor(attribute.t(), folder_);
      case Proto::INTS: return ir::Integers(attribute.ints().begin(), attribute.ints().end());
      case Proto::FLOATS:
        return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
      default:
        fail("its type, ", Proto::AttributeType_Name(attribute.type()), ", is not supported");
    }
  }

  ir::Graph& graph_;
  const Folder& folder_;
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*>
      functions_;
  int node_count_ = 0;
};

/// Float arrays are weights. Scalars and integers shape the computation, so passes may read them.
Value add_initializer(ir::Graph& graph, onnx::TensorProto& proto, const Folder& folder) {
  const Tensor tensor = take_tensor(proto, folder);
  if (!is_float(tensor.dtype()) || tensor.shape().empty()) return graph.constant(tensor);
  return graph.add(std::make_shared<ir::Parameter>(proto.name(), tensor));
}

}  // namespace

ir::Graph import_model(onnx::ModelProto& model, const Folder& folder) {
  ir::Graph graph;
  Scope scope;
  scope.import_opsets(model.opset_import());
  const auto about = [&](const std::string& origin, const auto& action) {
    graph.set_origin(origin);
    blaming(origin, action);
  };

  onnx::GraphProto& source = *model.mutable_graph();
  require(source.sparse_initializer().empty(),
          "it has sparse initializers, which are not supported");
  for (onnx::TensorProto& initializer : *source.mutable_initializer()) {
    about(concat("initializer '", initializer.name(), "'"),
          [&] { scope.define(initializer.name(), add_initializer(graph, initializer, folder)); });
  }
  InputReader inputs(graph);
  for (const auto& input : source.input()) {
    // Older exporters list the initializers among the inputs.
    const auto known = scope.values.find(input.name());
    if (known != scope.values.end() && known->second.as<ir::Input>() == nullptr) continue;
    about(concat("input '", input.name(), "'"),
          [&] { scope.define(input.name(), inputs.add(input)); });
  }
  Importer importer(graph, model, folder);
  for (const auto& node : source.node())
    about(origin_of(node), [&] { importer.add_node(node, scope); });
  require(!source.output().empty(), "it has no outputs");
  for (const auto& output : source.output()) {
    require(!output.name().empty(), "one of its outputs has no name");
    about(concat("output '", output.name(), "'"),
          [&] { add_output(output, scope.find(output.name())); });
  }
  return graph;
}

}  // namespace syclone::interchange
