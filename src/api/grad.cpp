// The public gradient transform.
#include <algorithm>
#include <set>

#include "api/split_grad.hpp"
#include "ir/gradient.hpp"
#include "ir/ports.hpp"
#include "onnx/io/import.hpp"
#include "ops/build.hpp"
#include "passes/passes.hpp"
#include "runtime/exec/declared.hpp"
#include "runtime/plan/lowerer.hpp"

namespace syclone {
namespace {

using ir::Value;

constexpr std::string_view suffix = "_grad";

const ir::Port* find_named(const std::vector<ir::Port>& ports, const std::string& name) {
  const auto found =
      std::ranges::find(ports, name, [](const ir::Port& port) { return port.info.name; });
  return found == ports.end() ? nullptr : &*found;
}

std::map<std::string, ir::OpPtr> list_parameters(const ir::Graph& graph) {
  std::map<std::string, ir::OpPtr> parameters;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* parameter = graph[id].as<ir::Parameter>())
      parameters[parameter->name] = graph[id].op;
  }
  return parameters;
}

/// The model's own graph where that serves, as it keeps the fused ops of an earlier gradient.
ir::Graph graph_to_differentiate(const ir::Model& model, const std::vector<std::string>& wrt) {
  const auto is_listed = [&](const std::string& name) {
    return std::ranges::count(model.inputs, name, &TensorInfo::name) != 0 ||
           std::ranges::count(model.weights, name, &TensorInfo::name) != 0;
  };
  if (model.graph && std::ranges::all_of(wrt, is_listed)) return *model.graph;
  return interchange::trace_model(*model.source(), {}, {wrt.begin(), wrt.end()}).graph;
}

class Differentiation {
 public:
  Differentiation(const ir::Graph& model, const std::vector<std::string>& wrt) : wrt_(wrt) {
    const ir::Graph prepared = passes::prepare_to_differentiate(model, runtime::evaluate_constant);
    ir::Values inputs;
    for (const ir::Port& input : prepared.inputs())
      values_[input.info.name] =
          inputs.emplace_back(graph_.add_input(input.info, prepared[input.node].type.shape));
    const ir::Values results = splice(prepared, graph_, inputs);
    for (auto result = results.begin(); const ir::Port& output : prepared.outputs())
      outputs_.push_back({output.info, (result++)->id()});
    for (ir::NodeId id = 0; id < graph_.size(); ++id) {
      if (const auto* parameter = graph_[id].as<ir::Parameter>())
        values_[parameter->name] = {graph_, id};
    }
    // The passes have dropped the weights that no output depends on.
    for (const auto& [name, op] : list_parameters(model)) {
      if (!values_.contains(name)) values_[name] = graph_.add(op);
    }
  }

  void add_seed(const std::string& of) {
    const ir::Port* port = find_named(outputs_, of);
    std::vector<TensorInfo> infos;
    for (const ir::Port& output : outputs_) infos.push_back(output.info);
    TensorInfo info = runtime::find_port(of, infos, "output");
    const Value output(graph_, port->node);
    require(is_differentiable(output.dtype()), graph_[port->node].origin, ": output '", of, "' is ",
            output.dtype(), ", and only floats have gradients");
    info.name += suffix;
    require(!values_.contains(info.name) && find_named(outputs_, info.name) == nullptr,
            "the model already has a value '", info.name, "'");

    // Open sizes are checked when the graph runs. One that an input has keeps its name.
    ir::Dims shape = output.shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_constant()) continue;
      info.shape[axis] = declared_name(shape[axis]);
      shape[axis] = ir::Dim::symbol(concat("seed", graph_.inputs().size(), "#", axis));
    }
    graph_.set_origin(concat("input '", info.name, "'"));
    values_[info.name] = graph_.add_input(info, shape);
    ends_.push_back(output);
    has_gradient_end_ = has_gradient_end_ || of.ends_with(suffix);
    seeds_.push_back(conform(values_[info.name], output));
  }

  ir::Graph finish() && {
    ir::Values sources;
    for (const std::string& name : wrt_) sources.push_back(find_source(name));
    const ir::Values found = pull_back(ends_, seeds_, sources);
    for (std::size_t index = 0; index < found.size(); ++index) {
      if (!found[index] && !has_gradient_end_) refuse_broken_path(wrt_[index], sources[index]);
      TensorInfo info = ir::describe(concat(wrt_[index], suffix), sources[index].type());
      if (const ir::Port* input = find_named(graph_.inputs(), wrt_[index]))
        info.shape = input->info.shape;
      require(!values_.contains(info.name), "the model already has a value '", info.name, "'");
      std::erase_if(outputs_,
                    [&](const ir::Port& output) { return output.info.name == info.name; });
      outputs_.push_back({info, ops::or_zeros(found[index], sources[index]).id()});
    }
    for (const ir::Port& output : outputs_) graph_.add_output(output.info, {graph_, output.node});
    return std::move(graph_);
  }

 private:
  [[nodiscard]] std::string declared_name(const ir::Dim& size) const {
    for (const ir::Port& input : graph_.inputs()) {
      const ir::Dims& shape = graph_[input.node].type.shape;
      if (const auto found = std::ranges::find(shape, size); found != shape.end())
        return std::get<std::string>(input.info.shape[found - shape.begin()]);
    }
    return "";
  }

  [[nodiscard]] Value find_source(const std::string& name) const {
    const auto found = values_.find(name);
    require(found != values_.end(), "the model has no input or weight '", name, "'");
    require(is_differentiable(found->second.dtype()), "'", name, "' is ", found->second.dtype(),
            ", and only floats have gradients");
    return found->second;
  }

  /// Zero would be the right gradient, but hardly what was meant.
  void refuse_broken_path(const std::string& name, Value source) const {
    for (const Value end : ends_) {
      if (const Value cut = find_break(end, source))
        fail(cut.node().origin, " cannot be differentiated, and '", name,
             "' has no other way to the output");
    }
  }

  const std::vector<std::string>& wrt_;
  ir::Graph graph_;
  std::map<std::string, Value> values_;  ///< The inputs and the weights.
  std::vector<ir::Port> outputs_;
  ir::Values ends_;
  ir::Values seeds_;
  bool has_gradient_end_ = false;  ///< That of a piecewise linear function is rightly flat.
};

ir::Graph differentiate(const ir::Model& model, const std::vector<std::string>& of,
                        const std::vector<std::string>& wrt) {
  require(!of.empty() && !wrt.empty(),
          "a gradient needs an output in `of`, and an input or a weight in `wrt`");
  Differentiation differentiation(graph_to_differentiate(model, wrt), wrt);
  for (const std::string& name : of) differentiation.add_seed(name);
  return std::move(differentiation).finish();
}

std::shared_ptr<const ir::Model> adopt(ir::Graph graph) {
  return std::make_shared<ir::Model>(interchange::adopt_graph(std::move(graph)));
}

}  // namespace

Graph grad(const Graph& model, const std::vector<std::string>& of,
           const std::vector<std::string>& wrt) {
  return failing_as(ErrorKind::model,
                    [&] { return Graph(adopt(differentiate(*model.model_, of, wrt))); });
}

std::pair<Graph, Graph> split_grad(const Graph& model, const std::vector<std::string>& of,
                                   const std::vector<std::string>& wrt) {
  return failing_as(ErrorKind::model, [&] {
    require(std::set(wrt.begin(), wrt.end()).size() == wrt.size(), "`wrt` names a value twice");
    auto [forward, backward] =
        train::split(differentiate(*model.model_, of, wrt), of.size(), wrt.size());
    return std::pair(Graph(adopt(std::move(forward))), Graph(adopt(std::move(backward))));
  });
}

}  // namespace syclone
