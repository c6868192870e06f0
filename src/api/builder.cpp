#include "syclone/builder.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/ports.hpp"
#include "onnx/io/import.hpp"
#include "onnx/io/model_writer.hpp"
#include "ops/solvers/operators.hpp"
#include "ops/sparse/sparse_operators.hpp"
#include "ops/trace.hpp"

namespace syclone {
namespace {

constexpr std::string_view own_prefix = "#";

/// The model may rely on any size that it fixes.
void check_argument(const TensorInfo& input, const TensorInfo& given) {
  const auto fits = [](const auto& wanted, const auto& size) {
    return wanted.index() != 0 || wanted == size;
  };
  const auto shape_of = [](const TensorInfo& info) { return ir::InputShapes().of(info); };
  require(!input.is_sequence && !input.is_optional, "input '", input.name, "' is no tensor");
  require(given.dtype == input.dtype &&
              (!input.has_shape || std::ranges::equal(input.shape, given.shape, fits)),
          "input '", input.name, "' is ", input.dtype, shape_of(input), ", but was given ",
          given.dtype, shape_of(given));
}

}  // namespace

/// Nodes are traced as they come, which checks them and tells their types.
struct Builder::Parts {
  void check_name(const std::string& name) const {
    require(!name.empty() && !name.starts_with(own_prefix), "the name '", name,
            "' is empty or begins with '", own_prefix, "'");
    require(!values.contains(name), "'", name, "' is defined twice");
  }

  /// Nothing for "", which is an input that is left out.
  [[nodiscard]] ir::Traced find(const std::string& name) const {
    if (name.empty()) return {};
    const auto found = values.find(name);
    require(found != values.end(), "'", name,
            "' is not an input, an initializer or a node's output");
    return found->second;
  }

  [[nodiscard]] TensorInfo describe(const std::string& name) const {
    const ir::Value value = ir::tensor_in(find(name));
    ir::Type type = value.type();
    if (const auto matrix = ops::as_sparse(value))
      type.shape = ir::to_dims(matrix->pattern.shape());
    return ir::describe(name, type);
  }

  /// Names a tensor that never changes, and so need not be copied.
  std::string share(const Tensor& tensor) {
    std::string name = concat(own_prefix, count++);
    values[name] = graph.constant(tensor);
    weights.emplace(name, ir::StoredTensor(tensor));
    return name;
  }

  interchange::ModelWriter writer;
  interchange::Initializers weights;
  ir::Graph graph;
  ir::InputShapes shapes;
  std::unordered_map<std::string, ir::Value> values;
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
      parts_->values[info.name] = parts_->graph.add_input(info, parts_->shapes.of(info));
      parts_->writer.add_input(info);
      return info;
    });
  });
}

TensorInfo Builder::weight(const std::string& name, const Weight& value) {
  const ir::StoredTensor& stored = *value.stored_;
  return failing_as(ErrorKind::model, [&] {
    parts_->check_name(name);
    require(is_float(stored.dtype()) && !stored.shape().empty(), "weight '", name, "' is ",
            stored.dtype(), stored.shape(), ": expected floats with at least one axis");
    parts_->values[name] = parts_->graph.add(std::make_shared<ir::Parameter>(name, stored));
    parts_->weights.emplace(name, stored);
    return parts_->describe(name);
  });
}

TensorInfo Builder::constant(const Tensor& value) {
  return call("Constant", {}, {{"value", value}}).front();
}

TensorInfo Builder::sparse(const Pattern& pattern, const std::string& values) {
  if (pattern.is_compressed()) {
    return call("syclone.Sparse",
                {values, parts_->share(pattern.offsets()), parts_->share(pattern.indices())},
                {{"columns", std::int64_t{pattern.columns()}}})
        .front();
  }
  std::vector inputs{values};
  for (std::int64_t axis = 0; axis < sparse::order_of(pattern); ++axis)
    inputs.push_back(parts_->share(pattern.coordinates(axis)));
  return call("syclone.Sparse", inputs, {{"shape", pattern.shape()}}).front();
}

TensorInfo Builder::linear_operator(LinearOperator apply) {
  const auto dense = [apply = std::move(apply)](const Tensor& x, bool adjoint) {
    const Tensor y = apply(x, adjoint);
    require<InputError>(y.dtype() == x.dtype() && y.shape() == x.shape(), "an operator gives ",
                        y.dtype(), y.shape(), " for ", x.dtype(), x.shape());
    y.wait();
    return y.is_dense() && (y.device() == x.device() || y.device() == DeviceId{}) ? y
                                                                                  : copy_to(y, {});
  };
  return parts_->describe(parts_->share(ops::make_operator_token(dense)));
}

std::optional<Pattern> Builder::pattern_of(const std::string& value) const {
  const auto matrix = ops::as_sparse(ir::tensor_in(parts_->find(value)));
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
    const auto trace = [&](const ir::Block& node) {
      std::vector<ir::Traced> operands;
      for (const std::string& input : inputs) operands.push_back(parts_->find(input));
      const std::vector<ir::Traced> traced = ops::Tracer(parts_->graph).trace(node, operands);
      for (auto result = traced.begin(); const std::string& output : names)
        parts_->values[output] = ir::tensor_in(*result++);
    };
    std::vector<TensorInfo> results;
    blaming(name, [&] {
      parts_->writer.add_node(name, inputs, names, dense, trace);
      for (const std::string& output : names) results.push_back(parts_->describe(output));
    });
    return results;
  });
}

std::vector<TensorInfo> Builder::call(const Graph& model, const std::vector<std::string>& inputs) {
  return failing_as(ErrorKind::model, [&] {
    const ir::Model& called = *model.model_;
    require(inputs.size() == called.inputs.size(), "the model has ", called.inputs.size(),
            " inputs, but was given ", inputs.size());
    std::vector<ir::Traced> arguments;
    for (const TensorInfo& input : called.inputs) {
      const std::string& value = inputs[arguments.size()];
      check_argument(input, parts_->describe(value));
      arguments.push_back(parts_->find(value));
    }
    const std::shared_ptr<const ir::Program> program = called.program();
    for (const ir::Program::Initializer& initializer : program->initializers)
      arguments.emplace_back(parts_->graph.add(initializer.leaf));
    std::vector<std::string> names;
    std::vector<TensorInfo> results;
    for (const ir::Traced& result : ops::Tracer(parts_->graph, ops::Tracer::ControlFlow::as_ops)
                                        .trace(program->main, std::move(arguments))) {
      names.push_back(concat(own_prefix, parts_->count++));
      parts_->values[names.back()] = ir::tensor_in(result);
      results.push_back(parts_->describe(names.back()));
    }
    parts_->writer.add_model(called.source(), inputs, names);
    return results;
  });
}

Graph Builder::finish(const std::vector<std::pair<std::string, std::string>>& outputs) const {
  return failing_as(ErrorKind::model, [&] {
    std::vector<interchange::ModelWriter::Output> ports;
    for (const auto& [name, value] : outputs) {
      TensorInfo info = blaming(concat("output '", name, "'"), [&, &given = name, &source = value] {
        if (given != source) parts_->check_name(given);
        return ir::describe(given, ir::tensor_in(parts_->find(source)).type());
      });
      ports.push_back({std::move(info), value, pattern_of(value).has_value()});
    }
    return Graph(std::make_shared<ir::Model>(
        interchange::import_model(parts_->writer.finish(ports, parts_->weights))));
  });
}

Graph Builder::with_ports(const Graph& model, const std::vector<std::string>& inputs,
                          const std::vector<std::pair<std::string, std::string>>& outputs) {
  return failing_as(ErrorKind::model, [&] {
    const ir::Model& given = *model.model_;
    const ir::Graph old =
        given.graph ? *given.graph : interchange::trace_model(*given.source(), {}).graph;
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
    return Graph(std::make_shared<ir::Model>(interchange::adopt_graph(std::move(graph))));
  });
}

}  // namespace syclone
