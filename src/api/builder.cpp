#include "syclone/builder.hpp"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <set>

#include "onnx/io/import.hpp"
#include "onnx/io/nodes.hpp"
#include "onnx/io/ports.hpp"
#include "onnx/trace/schema.hpp"
#include "onnx/trace/tracer.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone {
namespace {

using namespace interchange;

constexpr std::string_view own_prefix = "#";

/// Whole numbers may stand for floats.
void fit_to_schema(onnx::NodeProto& node, const onnx::OpSchema& schema) {
  using Proto = onnx::AttributeProto;
  for (Proto& attribute : *node.mutable_attribute()) {
    const auto found = schema.attributes().find(attribute.name());
    if (found == schema.attributes().end()) continue;
    if (found->second.type == Proto::FLOAT && attribute.type() == Proto::INT) {
      attribute.set_f(static_cast<float>(attribute.i()));
      attribute.clear_i();
      attribute.set_type(Proto::FLOAT);
    } else if (found->second.type == Proto::FLOATS && attribute.type() == Proto::INTS) {
      for (const std::int64_t number : attribute.ints())
        attribute.add_floats(static_cast<float>(number));
      attribute.clear_ints();
      attribute.set_type(Proto::FLOATS);
    }
  }
}

}  // namespace

/// Nodes are traced as they come, which checks them and tells their types.
struct Builder::Parts {
  void check_name(const std::string& name) const {
    require(!name.empty() && !name.starts_with(own_prefix), "the name '", name,
            "' is empty or begins with '", own_prefix, "'");
    require(!scope.values.contains(name), "'", name, "' is defined twice");
  }

  TensorInfo describe(const std::string& name) {
    const ir::Value value = item_in(scope.find(name));
    ir::Type type = value.type();
    if (const auto matrix = ops::as_sparse(value))
      type.shape = ir::to_dims(sparse::shape_of(matrix->pattern));
    return interchange::describe(name, type);
  }

  /// Names a tensor that never changes, and so need not be copied.
  std::string share(const Tensor& tensor) {
    std::string name = concat(own_prefix, count++);
    scope.define(name, graph.constant(tensor));
    weights.emplace(name, ir::StoredTensor(tensor));
    return name;
  }

  onnx::ModelProto model = make_model();
  Initializers weights;
  const interchange::Source blank{{make_model()}, std::nullopt};
  ir::Graph graph;
  InputReader reader{graph};
  Tracer tracer{graph, blank};
  Scope scope{blank.opsets};
  std::int64_t count = 0;
};

Builder::Builder() : parts_(std::make_unique<Parts>()) {}
Builder::Builder(Builder&&) noexcept = default;
Builder& Builder::operator=(Builder&&) noexcept = default;
Builder::~Builder() = default;

TensorInfo Builder::input(const TensorInfo& info) {
  return failing_as(ErrorKind::model, [&] {
    return blaming(concat("input '", info.name, "'"), [&] {
      parts_->check_name(info.name);
      require(info.has_shape && !info.is_sequence && !info.is_optional,
              "expected a tensor of a known rank");
      parts_->scope.define(info.name, parts_->reader.add(info));
      *parts_->model.mutable_graph()->add_input() = declare(info);
      return info;
    });
  });
}

TensorInfo Builder::weight(const std::string& name, const Tensor& value) {
  return failing_as(ErrorKind::model, [&] {
    parts_->check_name(name);
    require(is_float(value.dtype()) && !value.shape().empty(), "weight '", name, "' is ",
            value.dtype(), value.shape(), ": expected floats with at least one axis");
    const ir::StoredTensor stored(copy_to(value, {}));
    parts_->scope.define(name, parts_->graph.add(std::make_shared<ir::Parameter>(name, stored)));
    parts_->weights.emplace(name, stored);
    return parts_->describe(name);
  });
}

TensorInfo Builder::constant(const Tensor& value) {
  return call("Constant", {}, {{"value", value}}).front();
}

TensorInfo Builder::sparse(const Pattern& pattern, const std::string& values) {
  return call("syclone.Sparse",
              {values, parts_->share(pattern.offsets()), parts_->share(pattern.indices())},
              {{"columns", std::int64_t{pattern.columns()}}})
      .front();
}

std::optional<Pattern> Builder::pattern_of(const std::string& value) const {
  const auto matrix = ops::as_sparse(item_in(parts_->scope.find(value)));
  return matrix ? std::optional(matrix->pattern) : std::nullopt;
}

std::vector<TensorInfo> Builder::call(const std::string& name,
                                      const std::vector<std::string>& inputs,
                                      const std::map<std::string, Attribute>& attributes,
                                      int outputs) {
  return failing_as(ErrorKind::model, [&] {
    constexpr int max_outputs = 1 << 16;
    require(0 < outputs && outputs <= max_outputs, "outputs is ", outputs,
            ": expected a number from 1 to ", max_outputs);
    std::vector<std::string> names(outputs);
    for (std::string& output : names) output = concat(own_prefix, parts_->count++);
    ir::Attributes dense = attributes;
    for (auto& [key, value] : dense) {
      if (auto* tensor = std::get_if<Tensor>(&value)) *tensor = copy_to(*tensor, {});
    }
    onnx::NodeProto node = make_node(name, inputs, names, dense);
    Opsets& opsets = parts_->scope.opsets;
    if (!node.domain().empty()) opsets.emplace(node.domain(), 1);
    const std::string reason = why_unsupported(node, opsets);
    require(reason.empty(), name, ": ", reason);
    if (const auto* schema = find_schema(node, opsets)) fit_to_schema(node, *schema);

    std::vector<TensorInfo> results;
    blaming(name, [&] {
      parts_->tracer.add_node(node, parts_->scope);
      for (const std::string& output : names) results.push_back(parts_->describe(output));
    });
    *parts_->model.mutable_graph()->add_node() = std::move(node);
    return results;
  });
}

Graph Builder::finish(const std::vector<std::pair<std::string, std::string>>& outputs) const {
  return failing_as(ErrorKind::model, [&] {
    onnx::ModelProto model = parts_->model;
    onnx::GraphProto& graph = *model.mutable_graph();
    Opsets imported{{"", ir::exported_opset}};
    for (const onnx::NodeProto& node : graph.node()) {
      if (!imported.emplace(node.domain(), 1).second) continue;
      auto& opset = *model.add_opset_import();
      opset.set_domain(node.domain());
      opset.set_version(1);
    }
    for (const auto& [name, value] : outputs) {
      TensorInfo info = blaming(concat("output '", name, "'"), [&, &given = name, &source = value] {
        if (given != source) parts_->check_name(given);
        return interchange::describe(given, item_in(parts_->scope.find(source)).type());
      });
      if (name != value)
        *graph.add_node() =
            make_node(pattern_of(value) ? "syclone.Values" : "Identity", {value}, {name}, {});
      *graph.add_output() = declare(info);
    }
    return Graph(std::make_shared<ir::Model>(import_model(std::make_shared<interchange::Source>(
        ParsedModel{std::move(model)}, std::nullopt, parts_->weights))));
  });
}

Graph Builder::with_ports(const Graph& model, const std::vector<std::string>& inputs,
                          const std::vector<std::pair<std::string, std::string>>& outputs) {
  return failing_as(ErrorKind::model, [&] {
    const ir::Model& given = *model.model_;
    const ir::Graph old =
        given.graph ? *given.graph : trace_model(*given.source(), TraceOptions{}).graph;
    require(inputs.size() == old.inputs().size(), "the model has ", old.inputs().size(),
            " inputs, but there are ", inputs.size(), " names");
    std::set<std::string> taken;
    const auto renamed = [&](TensorInfo info, const std::string& name) {
      require(taken.insert(name).second, "'", name, "' is defined twice");
      info.name = name;
      return info;
    };
    ir::Graph graph;
    ir::Values values;
    for (const ir::Port& port : old.inputs())
      values.push_back(
          graph.add_input(renamed(port.info, inputs[values.size()]), old[port.node].type.shape));
    const ir::Values results = splice(old, graph, values);
    for (const auto& [name, old_name] : outputs) {
      const auto port = std::ranges::find(old.outputs(), old_name,
                                          [](const ir::Port& each) { return each.info.name; });
      require(port != old.outputs().end(), "the model has no output '", old_name, "'");
      graph.add_output(renamed(port->info, name), results[port - old.outputs().begin()]);
    }
    return Graph(std::make_shared<ir::Model>(adopt_graph(std::move(graph))));
  });
}

}  // namespace syclone
