#include "onnx/training/mode.hpp"

#include <algorithm>

#include "onnx/io/nodes.hpp"
#include "onnx/io/source.hpp"

namespace syclone::interchange {
namespace {

using Names = std::set<std::string>;

Names with_reads(const Nodes& nodes, Names names) {
  for (const onnx::NodeProto& node : nodes) {
    for (std::string& name : names_read(node)) names.insert(std::move(name));
  }
  return names;
}

/// The statistics that it gave stay as they came, for whatever reads them.
void stop_batch_norm(onnx::NodeProto& node, const Names& read, Nodes& added) {
  constexpr int mean = 3;
  for (int output = 1; output < node.output_size(); ++output) {
    const int input = mean + (output - 1) % 2;
    if (read.contains(node.output(output)) && input < node.input_size())
      *added.Add() = make_node("Identity", {node.input(input)}, {node.output(output)}, {});
  }
  while (node.output_size() > 1) node.mutable_output()->RemoveLast();
  erase_from(*node.mutable_attribute(), [](const onnx::AttributeProto& attribute) {
    return attribute.name() == "training_mode" &&
           (attribute.i() != 0 || !attribute.ref_attr_name().empty());
  });
}

Names switch_graph(onnx::GraphProto& graph);

/// Gives the names that the nodes no longer read.
Names switch_nodes(Nodes& nodes, const Names& outputs) {
  const Names read = with_reads(nodes, outputs);
  Names unread;
  Nodes given;
  given.Swap(&nodes);
  for (onnx::NodeProto& original : given) {
    onnx::NodeProto& node = *nodes.Add() = std::move(original);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) unread.merge(switch_graph(*attribute.mutable_g()));
    }
    if (operator_of(node) == "BatchNormalization") stop_batch_norm(node, read, nodes);
    if (operator_of(node) == "Dropout" && node.input_size() == 3) {
      unread.insert(node.input(2));
      node.mutable_input()->RemoveLast();
    }
  }
  const Names still_read = with_reads(nodes, outputs);
  std::erase_if(unread, [&](const std::string& name) { return still_read.contains(name); });
  erase_from(nodes, [&](const onnx::NodeProto& node) {
    return operator_of(node) == "Constant" && node.output_size() == 1 &&
           unread.contains(node.output(0));
  });
  return unread;
}

Names switch_graph(onnx::GraphProto& graph) {
  Names ports;
  for (const auto* list : {&graph.input(), &graph.output()}) {
    for (const auto& port : *list) ports.insert(port.name());
  }
  return switch_nodes(*graph.mutable_node(), ports);
}

}  // namespace

std::set<std::string> leave_training_mode(onnx::ModelProto& model) {
  for (onnx::FunctionProto& function : *model.mutable_functions())
    switch_nodes(*function.mutable_node(), {function.output().begin(), function.output().end()});
  return switch_graph(*model.mutable_graph());
}

}  // namespace syclone::interchange
