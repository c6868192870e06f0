// ONNX's version converter, and what it gets wrong or loses.
#include "onnx/compose/upgrade.hpp"

#include <onnx/inliner/inliner.h>
#include <onnx/version_converter/convert.h>

#include "core/error.hpp"
#include "onnx/compose/variants.hpp"
#include "onnx/translate/schema.hpp"

namespace syclone::interchange {
namespace {

/// The converter refuses ONNX Runtime's additions to the default domain, and skips other domains.
constexpr std::string_view hidden_domain = "syclone.hidden";
constexpr int resize_with_modes = 11;
constexpr int softmax_on_one_axis = 13;

void for_each_node(onnx::GraphProto& outer, const std::function<void(onnx::NodeProto&)>& visit) {
  for_each_graph(outer, [&](auto& graph) { std::ranges::for_each(*graph.mutable_node(), visit); });
}

/// The converter would leave these as they are, though they then mean something else.
bool changes_silently(const onnx::NodeProto& node, int version) {
  if (operator_of(node) == "Hardmax" && version < softmax_on_one_axis) {
    const onnx::AttributeProto* axis = find_attribute(node, "axis");
    return axis == nullptr || axis->i() != -1;
  }
  const onnx::AttributeProto* mode = find_attribute(node, "mode");
  return operator_of(node) == "Resize" && version < resize_with_modes &&
         (mode == nullptr || mode->s() == "nearest");
}

/// With its input's rank, a softmax on the last axis stays one node, and attention recognisable.
void declare_softmax_inputs(const Source& source, onnx::GraphProto& graph) {
  std::vector<std::string> names;
  for (const onnx::NodeProto& node : source.model.graph().node()) {
    if (node.op_type().ends_with("Softmax")) names.push_back(node.input(0));
  }
  for (const TensorInfo& info : describe_values(source, names))
    *graph.add_value_info() = declare(info);
}

void convert(const Source& source, Edit& edit, int opset) {
  const int version = source.opsets.at("");
  onnx::ModelProto model = edit.model;
  onnx::GraphProto& graph = *model.mutable_graph();
  std::map<std::string, onnx::NodeProto> labels;  // By a node's first result.
  for_each_node(graph, [&](onnx::NodeProto& node) {
    require(!changes_silently(node, version), origin_of(node), " has no equal in later opsets");
    if (domain_of(node).empty() && find_schema(node, source.opsets) == nullptr)
      node.set_domain(std::string(hidden_domain));
    if (node.output().empty()) return;
    onnx::NodeProto& label = labels[node.output(0)];
    label.set_name(node.name());
    label.set_doc_string(node.doc_string());
    *label.mutable_metadata_props() = node.metadata_props();
  });
  for (const auto& [name, tensor] : edit.initializers) {
    if (std::ranges::count(edit.graph().input(), name, &onnx::ValueInfoProto::name) == 0) {
      const Shape& shape = tensor.shape();
      *graph.add_input() = declare({name, tensor.dtype(), {shape.begin(), shape.end()}});
    }
  }
  if (version < softmax_on_one_axis) declare_softmax_inputs(source, graph);

  onnx::ModelProto converted = onnx::version_conversion::ConvertVersion(model, opset);
  const onnx::NodeProto old_resize = make_node(
      "", {}, {}, {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
  for_each_node(*converted.mutable_graph(), [&](onnx::NodeProto& node) {
    if (node.domain() == hidden_domain) node.clear_domain();
    if (version < resize_with_modes && operator_of(node) == "Resize") {
      erase_from(*node.mutable_attribute(),
                 [&](const auto& own) { return find_attribute(old_resize, own.name()); });
      node.mutable_attribute()->MergeFrom(old_resize.attribute());
    }
    if (!node.output().empty() && labels.contains(node.output(0)))
      node.MergeFrom(labels.at(node.output(0)));
  });
  edit.graph().mutable_node()->Swap(converted.mutable_graph()->mutable_node());
  for (const onnx::TensorProto& added : converted.graph().initializer())
    edit.initializers.emplace(added.name(), ir::StoredTensor(read_tensor(added, {})));
}

}  // namespace

Edit upgrade(const Source& source, int opset) {
  Edit edit(source);
  inline_external_data(*edit.graph().mutable_node(), source.store);
  for (auto& function : *edit.model.mutable_functions())
    inline_external_data(*function.mutable_node(), source.store);
  blaming(concat("a model that is called is written in opset ", opset), [&] {
    try {
      if (!edit.model.functions().empty()) onnx::inliner::InlineLocalFunctions(edit.model);
      require(edit.model.functions().empty(), "one of its functions has another opset than it");
      if (source.opsets.contains("") && source.opsets.at("") != opset) convert(source, edit, opset);
    } catch (const Error&) {
      throw;
    } catch (const std::runtime_error& error) {
      fail(error.what());
    }
  });
  return edit;
}

}  // namespace syclone::interchange
