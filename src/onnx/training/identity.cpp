#include "onnx/training/identity.hpp"

#include "core/checksum.hpp"
#include "core/error.hpp"
#include "onnx/io/source.hpp"
#include "onnx/training/mode.hpp"

namespace syclone::interchange {
namespace {

std::uint64_t hash_of(const Tensor& tensor) {
  Checksum checksum;
  checksum.add_field(text(static_cast<int>(tensor.dtype())));
  for (const std::int64_t extent : tensor.shape()) checksum.add_field(text(extent));
  checksum.add_field(bytes_of(tensor));
  if (tensor.dtype() == DType::string) {
    for (const std::string& item : tensor.strings()) checksum.add_field(item);
  }
  return checksum.value();
}

struct StructureHash {
  template <class Names>
  void add_names(const Names& names) {
    checksum.add_field(text(names.size()));
    for (const std::string& name : names) checksum.add_field(name);
  }

  void add(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes) {
    checksum.add_field(text(nodes.size()));
    for (const onnx::NodeProto& node : nodes) {
      checksum.add_field(operator_of(node));
      add_names(node.input());
      add_names(node.output());
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) {
          add(attribute.g());
        } else if (attribute.has_t()) {
          checksum.add_field(text(hash_of(read_tensor(attribute.t(), store))));
        } else {
          checksum.add_field(attribute.SerializeAsString());
        }
      }
    }
  }

  void add(const onnx::GraphProto& graph) {
    add(graph.node());
    for (const auto& output : graph.output()) checksum.add_field(output.name());
    for (const auto& [name, tensor] : read_initializers(graph, store)) {
      checksum.add_field(name);
      checksum.add_field(text(hash_of(tensor.get())));
    }
  }

  const Store& store;
  Checksum checksum{};
};

}  // namespace

ModelIdentity::ModelIdentity(const Source& source) {
  onnx::ModelProto model = source.model;
  const std::set<std::string> unread = leave_training_mode(model);
  StructureHash structure{source.store};
  structure.add(model.graph());
  for (const onnx::FunctionProto& function : model.functions()) structure.add(function.node());
  structure_ = structure.checksum.value();
  for (const auto& [name, tensor] : source.initializers) {
    if (!unread.contains(name)) replace(name, tensor.get());
  }
}

void ModelIdentity::replace(const std::string& name, const Tensor& value) {
  initializers_[name] = hash_of(value);
}

std::uint64_t ModelIdentity::value() const {
  Checksum checksum;
  checksum.add_field(text(structure_));
  for (const auto& [name, hash] : initializers_) {
    checksum.add_field(name);
    checksum.add_field(text(hash));
  }
  return checksum.value();
}

}  // namespace syclone::interchange
