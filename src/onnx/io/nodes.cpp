#include "onnx/io/nodes.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "core/checksum.hpp"
#include "core/dtype.hpp"
#include "onnx/io/source.hpp"

namespace syclone::interchange {
namespace {

using Proto = onnx::AttributeProto;

struct AttributeWriter {
  Proto::AttributeType operator()(std::int64_t value) const {
    proto.set_i(value);
    return Proto::INT;
  }
  Proto::AttributeType operator()(float value) const {
    proto.set_f(value);
    return Proto::FLOAT;
  }
  Proto::AttributeType operator()(const std::string& value) const {
    proto.set_s(value);
    return Proto::STRING;
  }
  Proto::AttributeType operator()(const Tensor& value) const {
    write_tensor(value, *proto.mutable_t());
    return Proto::TENSOR;
  }
  Proto::AttributeType operator()(const ir::Integers& values) const {
    proto.mutable_ints()->Assign(values.begin(), values.end());
    return Proto::INTS;
  }
  Proto::AttributeType operator()(const std::vector<float>& values) const {
    proto.mutable_floats()->Assign(values.begin(), values.end());
    return Proto::FLOATS;
  }
  Proto::AttributeType operator()(const std::vector<std::string>& values) const {
    proto.mutable_strings()->Assign(values.begin(), values.end());
    return Proto::STRINGS;
  }

  Proto& proto;
};

}  // namespace

onnx::ModelProto make_model() {
  constexpr int ir_version = 10;  // The first with that opset.
  onnx::ModelProto model;
  model.set_ir_version(ir_version);
  model.set_producer_name("syclone");
  model.add_opset_import()->set_version(ir::exported_opset);
  model.mutable_graph()->set_name("main");
  return model;
}

onnx::NodeProto make_node(const std::string& name, const std::vector<std::string>& inputs,
                          const std::vector<std::string>& outputs,
                          const ir::Attributes& attributes) {
  onnx::NodeProto node;
  const std::size_t dot = name.rfind('.');
  if (dot != std::string::npos) node.set_domain(name.substr(0, dot));
  node.set_op_type(name.substr(dot + 1));
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.mutable_output()->Assign(outputs.begin(), outputs.end());
  for (const auto& [key, value] : attributes) {
    Proto& attribute = *node.add_attribute();
    attribute.set_name(key);
    attribute.set_type(std::visit(AttributeWriter{attribute}, value));
  }
  return node;
}

onnx::ValueInfoProto declare(const TensorInfo& info) {
  onnx::ValueInfoProto declared;
  declared.set_name(info.name);
  auto& type = *declared.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(info.dtype));
  auto& shape = *type.mutable_shape();
  for (const auto& extent : info.shape) {
    auto& dim = *shape.add_dim();
    if (const auto* size = std::get_if<std::int64_t>(&extent)) {
      dim.set_dim_value(*size);
    } else if (!std::get<std::string>(extent).empty()) {
      dim.set_dim_param(std::get<std::string>(extent));
    }
  }
  return declared;
}

std::string pack_elements(const Tensor& tensor) {
  const int bits = bits_of(tensor.dtype());
  if (bits >= 8) return std::string(bytes_of(tensor));
  std::string packed(ceil_div<std::size_t>(tensor.size() * bits, 8), '\0');
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const int code = tensor.data<std::uint8_t>()[index] & ((1 << bits) - 1);
    packed[index * bits / 8] =
        static_cast<char>(packed[index * bits / 8] | code << (index * bits % 8));
  }
  return packed;
}

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto = without_data(proto);
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  if (tensor.dtype() == DType::string) {
    proto.mutable_string_data()->Assign(tensor.strings().begin(), tensor.strings().end());
  } else {
    proto.set_raw_data(pack_elements(tensor));
  }
}

void drop_unread(onnx::GraphProto& graph) {
  std::set<std::string> read;
  for (const auto& output : graph.output()) read.insert(output.name());
  google::protobuf::RepeatedPtrField<onnx::NodeProto> kept;
  for (onnx::NodeProto& node : *graph.mutable_node() | std::views::reverse) {
    if (std::ranges::none_of(node.output(), [&](const auto& name) { return read.contains(name); }))
      continue;
    for (std::string& name : names_read(node)) read.insert(std::move(name));
    kept.Add(std::move(node));
  }
  std::reverse(kept.pointer_begin(), kept.pointer_end());
  graph.mutable_node()->Swap(&kept);
}

void inline_external_data(Nodes& nodes, const Store& store) {
  const auto take_in = [&](onnx::TensorProto& proto) {
    if (proto.data_location() == onnx::TensorProto::EXTERNAL)
      write_tensor(read_tensor(proto, store), proto);
  };
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) take_in(*attribute.mutable_t());
      if (!attribute.has_g()) continue;
      std::ranges::for_each(*attribute.mutable_g()->mutable_initializer(), take_in);
      inline_external_data(*attribute.mutable_g()->mutable_node(), store);
    }
  }
}

}  // namespace syclone::interchange
