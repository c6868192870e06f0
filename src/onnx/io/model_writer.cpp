#include "onnx/io/model_writer.hpp"

#include <onnx/defs/schema.h>

#include "onnx/compose/embed.hpp"
#include "onnx/io/nodes.hpp"
#include "onnx/translate/schema.hpp"
#include "onnx/translate/translator.hpp"

namespace syclone::interchange {
namespace {

/// Whole numbers may stand for floats.
void fit_to_schema(onnx::NodeProto& node, const onnx::OpSchema& schema) {
  using Type = onnx::AttributeProto;
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    const auto found = schema.attributes().find(attribute.name());
    if (found == schema.attributes().end()) continue;
    if (found->second.type == Type::FLOAT && attribute.type() == Type::INT) {
      attribute.set_f(static_cast<float>(attribute.i()));
      attribute.clear_i();
      attribute.set_type(Type::FLOAT);
    } else if (found->second.type == Type::FLOATS && attribute.type() == Type::INTS) {
      for (const std::int64_t number : attribute.ints())
        attribute.add_floats(static_cast<float>(number));
      attribute.clear_ints();
      attribute.set_type(Type::FLOATS);
    }
  }
}

}  // namespace

struct ModelWriter::Parts {
  onnx::ModelProto model = make_model();
  const Source blank{make_model(), Store()};
  std::vector<ModelCall> calls;
};

ModelWriter::ModelWriter() : parts_(std::make_unique<Parts>()) {}
ModelWriter::~ModelWriter() = default;

void ModelWriter::add_input(const TensorInfo& info) {
  *parts_->model.mutable_graph()->add_input() = declare(info);
}

void ModelWriter::add_node(const std::string& name, const std::vector<std::string>& inputs,
                           const std::vector<std::string>& outputs,
                           const ir::Attributes& attributes,
                           const std::function<void(const ir::Block&)>& check) {
  onnx::NodeProto node = make_node(name, inputs, outputs, attributes);
  Opsets opsets = parts_->blank.opsets;
  opsets.emplace(node.domain(), 1);
  const std::string reason = why_unsupported(node, opsets);
  require(reason.empty(), reason);
  if (const auto* schema = find_schema(node, opsets)) fit_to_schema(node, *schema);

  Translator translator(std::make_shared<const Dialect>(
      Dialect{.source = parts_->blank, .opsets = opsets, .names_nodes = false}));
  for (const std::string& input : inputs) translator.capture(input);
  translator.add_node(node);
  for (const std::string& output : outputs) translator.add_output(output);
  check(std::move(translator).finish());
  *parts_->model.mutable_graph()->add_node() = std::move(node);
}

void ModelWriter::add_model(std::shared_ptr<const Source> model,
                            const std::vector<std::string>& inputs,
                            const std::vector<std::string>& outputs) {
  parts_->calls.push_back({std::move(model), inputs, outputs});
}

std::shared_ptr<const Source> ModelWriter::finish(const std::vector<Output>& outputs,
                                                  Initializers initializers) const {
  onnx::ModelProto model = parts_->model;
  onnx::GraphProto& graph = *model.mutable_graph();
  Opsets imported{{"", ir::exported_opset}};
  for (const onnx::NodeProto& node : graph.node()) {
    if (!imported.emplace(node.domain(), 1).second) continue;
    auto& opset = *model.add_opset_import();
    opset.set_domain(node.domain());
    opset.set_version(1);
  }
  for (const auto& [info, value, is_sparse] : outputs) {
    if (info.name != value) {
      *graph.add_node() =
          make_node(is_sparse ? "syclone.Values" : "Identity", {value}, {info.name}, {});
    }
    *graph.add_output() = declare(info);
  }
  const auto own = std::make_shared<Source>(std::move(model), Store(), std::move(initializers));
  return parts_->calls.empty() ? own : embed(*own, parts_->calls);
}

}  // namespace syclone::interchange
