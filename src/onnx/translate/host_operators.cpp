// Tells which of a model's nodes only the host can run.
#include <onnx/shape_inference/implementation.h>

#include "ir/registry.hpp"
#include "onnx/io/nodes.hpp"
#include "onnx/io/source.hpp"

namespace syclone::interchange {
namespace {

/// A model's nodes, with the types that ONNX can infer. It needs no weight's elements for those.
onnx::ModelProto with_types(const Source& source) {
  onnx::ModelProto model = source.model;
  for (const auto& [name, stored] : source.initializers) {
    *model.mutable_graph()->add_input() =
        declare({name, stored.dtype(), {stored.shape().begin(), stored.shape().end()}});
  }
  try {
    onnx::shape_inference::InferShapes(model);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): what it found still holds.
  }
  return model;
}

struct HostCensus {
  void add(const onnx::GraphProto& graph) {
    for (const auto* list : {&graph.input(), &graph.value_info(), &graph.output()}) {
      for (const onnx::ValueInfoProto& value : *list) {
        if (value.type().tensor_type().elem_type() == onnx::TensorProto::STRING)
          strings.insert(value.name());
      }
    }
    add(graph.node());
  }

  void add(const Nodes& nodes) {
    for (const onnx::NodeProto& node : nodes) {
      const ir::HostOperator* host = ir::find_host_operator(operator_of(node));
      ir::Attributes integers;
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_i()) integers[attribute.name()] = attribute.i();
        if (attribute.has_g()) add(attribute.g());
      }
      if (host == nullptr) continue;
      std::vector<DType> types;
      for (const std::string& name : node.input())
        types.push_back(strings.contains(name) ? DType::string : DType::float32);
      if (host->is_needed == nullptr || host->is_needed(integers, types))
        ++counts[operator_of(node)];
    }
  }

  std::set<std::string> strings{};
  std::map<std::string, int> counts{};
};

}  // namespace

std::map<std::string, int> host_operators_of(const Source& source) {
  HostCensus census;
  const onnx::ModelProto model = with_types(source);
  census.add(model.graph());
  for (const onnx::FunctionProto& function : model.functions()) census.add(function.node());
  return census.counts;
}

}  // namespace syclone::interchange
