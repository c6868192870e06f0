// Traces If, Loop and Scan as ops that hold graphs.
#include <limits>

#include "onnx/trace/loops.hpp"
#include "onnx/trace/schema.hpp"
#include "onnx/trace/tracer.hpp"
#include "ops/build.hpp"
#include "ops/control.hpp"

namespace syclone::interchange {

using ir::Value;
using ir::Values;

namespace {

Values tensors_of(const std::vector<Traced>& items) {
  Values values;
  for (const Traced& item : items) values.push_back(item.index() == 0 ? Value() : item_in(item));
  return values;
}

}  // namespace

Values Tracer::trace_body(const onnx::GraphProto& graph, ops::Body& body, const Values& arguments,
                          Scope& scope) {
  require(graph.input_size() == std::ssize(arguments), "its inputs do not fit its body");
  const auto outer = [&](const std::string& name) {
    Traced found = scope.find(name);
    if (auto* value = std::get_if<Value>(&found)) *value = body.capture(*value);
    if (auto* items = std::get_if<Values>(&found)) {
      for (Value& item : *items) item = body.capture(item);
    }
    return found;
  };
  Tracer inner(body.graph(), source_, options_);
  inner.node_count_ = node_count_;
  const std::vector<Traced> outputs = inner.inline_graph(
      graph, {arguments.begin(), arguments.end()}, {scope.opsets, scope.depth + 1, outer});
  node_count_ = inner.node_count_;
  Values values;
  for (const Traced& output : outputs) values.push_back(item_in(output));
  return values;
}

Values Tracer::trace_loop(const onnx::NodeProto& node, Values inputs, Scope& scope) {
  inputs.resize(std::max<std::size_t>(inputs.size(), 2));
  const Value truth = graph_.scalar(1, DType::boolean);
  const Value condition = inputs[1] ? ops::as_scalar(inputs[1]) : truth;
  const Value endless = graph_.integers({std::numeric_limits<std::int64_t>::max()});

  // The step's number is carried in the place of the count, after the condition.
  ops::LoopOperands operands{
      inputs[0] ? inputs[0] : endless, inputs, {}, !inputs[0] || condition.scalar() != 1};
  operands.carried[0] = condition;
  operands.carried[1] = graph_.scalar(0, DType::int64);
  bool always_goes_on = true;
  const auto trace = [&] {
    return ops::loop(operands, [&](ops::Body& body, Values arguments) {
      const Value step = arguments[1];
      arguments[1] = operands.stops_early ? arguments[0] : body.capture(truth);
      arguments[0] = step;
      Values outputs = trace_body(subgraph(node, "body"), body, arguments, scope);
      require(!outputs.empty(), "its body gives no condition");
      outputs[0] = ops::as_scalar(outputs[0]);
      always_goes_on = outputs[0].scalar() == 1;
      outputs.insert(outputs.begin() + 1, step + 1);
      return outputs;
    });
  };
  Values results = trace();
  if (inputs[1] && !operands.stops_early && !always_goes_on) {
    operands.stops_early = true;
    results = trace();
  }
  return {results.begin() + 2, results.end()};
}

Values Tracer::trace_scan(const onnx::NodeProto& node, const Values& inputs, Scope& scope) {
  require(version_for(node, scope.opsets) >= 9, "a Scan of opset 8 cannot be differentiated");
  const std::int64_t count = find_attribute(node, "num_scan_inputs")->i();
  require(0 < count && count <= std::ssize(inputs), "its inputs do not fit num_scan_inputs");
  const auto turned = [&](Value x, const char* directions, std::size_t index) {
    return list_entry(node, directions, index) != 0 ? ops::flip(x, 0) : x;
  };
  ops::LoopOperands operands{{}, {inputs.begin(), inputs.end() - count}};
  for (std::size_t index = 0; std::cmp_less(index, count); ++index) {
    const Value x = ops::move_axis(inputs[operands.carried.size() + index],
                                   list_entry(node, "scan_input_axes", index), 0);
    if (index == 0) operands.count = ops::extent(x, 0);
    // Reshaping checks the length.
    const Value checked = x.shape()[0] == operands.count.type().integers()[0]
                              ? x
                              : ops::split_axis(x, 0, {operands.count});
    operands.scanned.push_back(turned(checked, "scan_input_directions", index));
  }
  Values results = ops::loop(operands, [&](ops::Body& body, const Values& arguments) {
    return trace_body(subgraph(node, "body"), body, arguments, scope);
  });
  for (std::size_t index = 0; operands.carried.size() + index < results.size(); ++index) {
    Value& result = results[operands.carried.size() + index];
    result = ops::move_axis(turned(result, "scan_output_directions", index), 0,
                            list_entry(node, "scan_output_axes", index));
  }
  return results;
}

std::vector<Traced> Tracer::trace_control_flow(const onnx::NodeProto& node,
                                               const std::vector<Traced>& given, Scope& scope) {
  if (!options_.keeps_control_flow) throw Undecided("control flow is interpreted");
  const Values inputs = tensors_of(given);
  const auto trace_branch = [&](ops::Body& body, bool holds) {
    return trace_body(subgraph(node, holds ? "then_branch" : "else_branch"), body, {}, scope);
  };
  const Values results = node.op_type() == "If"     ? ops::branch(inputs.at(0), trace_branch)
                         : node.op_type() == "Loop" ? trace_loop(node, inputs, scope)
                                                    : trace_scan(node, inputs, scope);
  return {results.begin(), results.end()};
}

}  // namespace syclone::interchange
