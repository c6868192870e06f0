#include "onnx/io/export.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/ports.hpp"
#include "ir/registry.hpp"
#include "onnx/io/nodes.hpp"
#include "ops/control.hpp"

namespace syclone::interchange {
namespace {

using ir::Value;
using Names = std::vector<std::string>;

/// What the writers of a model's graphs share.
struct Export {
  explicit Export(const ir::Graph& graph) {
    std::set<std::string> taken;
    for (const ir::Port& input : graph.inputs()) {
      taken.insert(input.info.name);
      for (std::int64_t axis = 0; const ir::Dim& extent : graph[input.node].type.shape)
        symbols.try_emplace(to_string(extent), input.info.name, axis++);
    }
    for (const ir::Port& output : graph.outputs()) taken.insert(output.info.name);
    for (ir::NodeId id = 0; id < graph.size(); ++id) {
      if (const auto* parameter = graph[id].as<ir::Parameter>()) taken.insert(parameter->name);
    }
    const auto clashes = [&](const std::string& name) { return name.starts_with(prefix); };
    while (std::ranges::any_of(taken, clashes)) prefix += "_";
  }

  std::string new_name() { return concat(prefix, count++); }

  std::string prefix = "t_";
  std::int64_t count = 0;
  std::map<std::string, std::pair<std::string, std::int64_t>> symbols;  ///< An input and its axis.
  Initializers weights;
};

/// For a value within a body, where ONNX would take equal names of sizes to hold in every step.
TensorInfo describe_loosely(const std::string& name, const ir::Type& type) {
  TensorInfo info = ir::describe(name, type);
  for (auto& extent : info.shape) {
    if (extent.index() != 0) extent = "";
  }
  return info;
}

/// Writes one graph's nodes. It decomposes them in a copy of that graph.
class Writer {
 public:
  Writer(Export& shared, ir::Graph graph, onnx::GraphProto& proto)
      : shared_(shared), graph_(std::move(graph)), proto_(proto) {
    proto_.set_name(shared_.new_name());
  }

  /// Gives the names of the outputs.
  Names write(const Names& inputs) {
    for (auto name = inputs.begin(); const ir::Port& input : graph_.inputs())
      names_[input.node] = {*name++};
    // In this order, recursion goes no deeper than one op's decomposition.
    const std::vector<int> uses = graph_.use_counts();
    for (ir::NodeId id = 0; id < std::ssize(uses); ++id) {
      if (uses[id] == 0) continue;
      graph_.set_origin(graph_[id].origin);
      blaming(graph_[id].origin, [&] { names_of({graph_, id}); });
    }
    Names outputs;
    for (const ir::Port& output : graph_.outputs())
      outputs.push_back(name_of({graph_, output.node}));
    return outputs;
  }

  void add_output(const std::string& value, const TensorInfo& info) {
    if (value != info.name) *proto_.add_node() = make_node("Identity", {value}, {info.name}, {});
    *proto_.add_output() = declare(info);
  }

 private:
  std::string name_of(Value value) { return names_of(value).front(); }

  Names names_of(Value value) {
    const auto found = names_.find(value.id());
    if (found != names_.end()) return found->second;
    Names names = translate(value);
    return names_[value.id()] = std::move(names);
  }

  onnx::NodeProto& add(const std::string& name, const Names& inputs,
                       const ir::Attributes& attributes = {}, std::size_t outputs = 1) {
    Names results(std::max<std::size_t>(outputs, 1));
    std::ranges::generate(results, [&] { return shared_.new_name(); });
    onnx::NodeProto& node = *proto_.add_node() = make_node(name, inputs, results, attributes);
    node.set_doc_string(graph_.origin());
    return node;
  }

  static Names outputs_of(const onnx::NodeProto& node) {
    return {node.output().begin(), node.output().end()};
  }

  Names translate(Value value) {
    if (const auto* constant = value.as<ir::Constant>())
      return outputs_of(add("Constant", {}, {{"value", constant->tensor}}));
    if (const auto* parameter = value.as<ir::Parameter>()) {
      if (parameter->is_anonymous)
        return outputs_of(add("Constant", {}, {{"value", parameter->initial.get()}}));
      shared_.weights.emplace(parameter->name, parameter->initial);
      return {parameter->name};
    }
    if (value.as<ir::Sizes>() != nullptr) return {write_sizes(value.type())};
    if (const auto* item = value.as<ir::Item>()) return {names_of(value.input(0)).at(item->index)};

    const auto* standard = value.as<ir::Standard>();
    if (standard == nullptr && value.as<ir::Tuple>() == nullptr &&
        !value.node().op->is_control_flow())
      return names_of(value.node().op->decompose(value));
    Names inputs;
    for (const Value input : value.inputs()) inputs.push_back(name_of(input));
    if (const auto* branch = value.as<ops::Branch>()) return write_branch(*branch, inputs);
    if (const auto* loop = value.as<ops::Loop>()) return write_loop(*loop, value.type(), inputs);
    if (standard == nullptr) return inputs;
    return outputs_of(add(standard->name, inputs, standard->attributes, value.type().items.size()));
  }

  std::string write_size(const ir::Dim& size) {
    const auto call = [&](const std::string& name, const Names& inputs) {
      return add(name, inputs).output(0);
    };
    const auto constant = [&](std::int64_t number) { return name_of(graph_.integers({number})); };
    const auto symbol = [&](const std::string& name) {
      const auto& [input, axis] = shared_.symbols.at(name);
      return add("Shape", {input}, {{"start", axis}, {"end", axis + 1}}).output(0);
    };
    const auto combine = [&](std::string_view function, const std::string& a,
                             const std::string& b) {
      if (function == "div") return call("Div", {call("Sub", {a, call("Mod", {a, b})}), b});
      if (function == "broadcast") return call("Where", {call("Equal", {a, constant(1)}), b, a});
      return call(function == "add"   ? "Add"
                  : function == "mul" ? "Mul"
                  : function == "max" ? "Max"
                                      : "Min",
                  {a, b});
    };
    std::string& known = sizes_[to_string(size)];
    if (known.empty()) known = size.write({constant, symbol, combine});
    return known;
  }

  std::string write_sizes(const ir::Type& type) {
    Names parts;
    for (const ir::Dim& size : type.elements.value()) parts.push_back(write_size(size));
    std::string name =
        parts.size() == 1 ? parts[0] : add("Concat", parts, {{"axis", std::int64_t{0}}}).output(0);
    if (type.rank() != 1)
      name = add("Reshape", {name, name_of(graph_.integers(ir::to_shape(type.shape)))}).output(0);
    if (type.dtype == DType::int64) return name;
    return add("Cast", {name}, {{"to", static_cast<std::int64_t>(type.dtype)}}).output(0);
  }

  /// Declares `values`, which are the outputs of `body`.
  void end_body(Writer& inner, const ir::Graph& body, const Names& values) {
    for (auto value = values.begin(); const ir::Port& output : body.outputs())
      inner.add_output(*value++, describe_loosely(shared_.new_name(), body[output.node].type));
    drop_unread(inner.proto_);
  }

  static void attach(onnx::NodeProto& node, const std::string& name, onnx::GraphProto graph) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    *attribute.mutable_g() = std::move(graph);
  }

  Names write_branch(const ops::Branch& branch, const Names& inputs) {
    onnx::NodeProto& node = add("If", {inputs[0]}, {}, branch.then->outputs().size());
    auto captured = inputs.begin() + 1;
    for (const auto& [name, body] :
         {std::pair("then_branch", branch.then), std::pair("else_branch", branch.otherwise)}) {
      onnx::GraphProto proto;
      Writer inner(shared_, *body, proto);
      end_body(inner, *body, inner.write({captured, inputs.end()}));
      captured += std::ssize(body->inputs());
      attach(node, name, std::move(proto));
    }
    return outputs_of(node);
  }

  /// ONNX's Scan cannot be empty, so a Loop picks the slices.
  Names write_loop(const ops::Loop& loop, const ir::Type& type, const Names& inputs) {
    const ir::Graph& body = *loop.body;
    onnx::GraphProto proto;
    Writer inner(shared_, body, proto);
    const auto add_input = [&](const ir::Type& input) {
      return (*proto.add_input() = declare(describe_loosely(shared_.new_name(), input))).name();
    };
    const std::string step = add_input({DType::int64, {}});
    const std::string goes_on = add_input({DType::boolean, {}});
    Names arguments(inputs.begin() + 1, inputs.end());
    Names operands{inputs[0], loop.stops_early ? inputs[1] : ""};
    for (std::size_t index = 0; index < loop.carried; ++index)
      operands.push_back(
          std::exchange(arguments[index], add_input(body[body.inputs()[index].node].type)));
    for (std::size_t index = loop.carried; index < loop.carried + loop.scanned; ++index)
      arguments[index] = inner.add("Gather", {arguments[index], step}).output(0);
    const Names values = inner.write(arguments);
    inner.add_output(loop.stops_early ? values[0] : goes_on,
                     {shared_.new_name(), DType::boolean, {}});
    end_body(inner, body, values);
    onnx::NodeProto& node = add("Loop", operands, {}, values.size());
    attach(node, "body", std::move(proto));
    Names results = outputs_of(node);
    for (std::size_t index = loop.carried; index < results.size(); ++index)
      results[index] = shape_stack(results[index], type.items[index].shape);
    return results;
  }

  /// After no step, ONNX knows only the constant sizes of what a loop stacks.
  std::string shape_stack(const std::string& stack, const ir::Dims& shape) {
    if (std::ranges::all_of(shape | std::views::drop(1), &ir::Dim::is_constant) ||
        !std::ranges::all_of(shape, &ir::Dim::is_evaluable))
      return stack;
    const std::string sizes =
        write_sizes({.dtype = DType::int64, .shape = {std::ssize(shape)}, .elements = shape});
    return add("Reshape", {stack, sizes}, {{"allowzero", std::int64_t{1}}}).output(0);
  }

  Export& shared_;
  ir::Graph graph_;
  onnx::GraphProto& proto_;
  std::unordered_map<ir::NodeId, Names> names_;
  std::map<std::string, std::string> sizes_;
};

}  // namespace

std::shared_ptr<const Source> export_graph(const ir::Graph& graph) {
  Export shared(graph);
  onnx::ModelProto model = make_model();
  onnx::GraphProto& proto = *model.mutable_graph();
  Names inputs;
  for (const ir::Port& input : graph.inputs())
    inputs.push_back((*proto.add_input() = declare(input.info)).name());
  Writer writer(shared, graph, proto);
  const Names values = writer.write(inputs);
  for (auto value = values.begin(); const ir::Port& output : graph.outputs())
    writer.add_output(*value++, output.info);
  drop_unread(proto);
  return std::make_shared<Source>(std::move(model), Store(), std::move(shared.weights));
}

}  // namespace syclone::interchange
