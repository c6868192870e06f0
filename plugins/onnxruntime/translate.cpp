#include "translate.hpp"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <set>
#include <string>
#include <syclone/error.hpp>

#include "values.hpp"

namespace syclone::ort {
namespace {

using Values = std::vector<Ort::ConstValueInfo>;

Values without_null(Values values) {
  std::erase_if(values, [](Ort::ConstValueInfo value) { return value == nullptr; });
  return values;
}

void write_type(Ort::ConstTypeInfo type, onnx::TypeProto& proto) {
  switch (type.GetONNXType()) {
    case ONNX_TYPE_TENSOR: break;
    case ONNX_TYPE_SEQUENCE:
      return write_type(type.GetSequenceTypeInfo().GetSequenceElementType().GetConst(),
                        *proto.mutable_sequence_type()->mutable_elem_type());
    case ONNX_TYPE_OPTIONAL:
      return write_type(type.GetOptionalTypeInfo().GetOptionalElementType().GetConst(),
                        *proto.mutable_optional_type()->mutable_elem_type());
    default: throw Error("only tensors, sequences and optionals are supported");
  }
  const auto info = type.GetTensorTypeAndShapeInfo();
  auto& tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(dtype_of(info.GetElementType())));
  if (!info.HasShape()) return;
  auto& shape = *tensor.mutable_shape();
  const std::vector<const char*> names = info.GetSymbolicDimensions();
  for (auto name = names.begin(); const std::int64_t size : info.GetShape()) {
    size >= 0 ? shape.add_dim()->set_dim_value(size) : shape.add_dim()->set_dim_param(*name);
    ++name;
  }
}

void declare(Ort::ConstValueInfo value, onnx::ValueInfoProto& proto) {
  proto.set_name(value.GetName());
  write_type(value.TypeInfo(), *proto.mutable_type());
}

void write_tensor(Ort::ConstValue value, onnx::TensorProto& proto) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  proto.set_data_type(static_cast<int>(dtype_of(info.GetElementType())));
  for (const std::int64_t size : info.GetShape()) proto.add_dims(size);
  proto.set_raw_data(std::string(static_cast<const char*>(value.GetTensorRawData()),
                                 value.GetTensorSizeInBytes()));
}

Ort::ConstValue initializer_of(Ort::ConstValueInfo info) {
  Ort::ConstValue value{nullptr};
  Ort::ThrowOnError(info.GetInitializer(value));
  if (value == nullptr)
    throw Error("ONNX Runtime does not give initializer '" + info.GetName() + "'");
  return value;
}

template <class T>
T read_one(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class T, class Field>
void read_list(Ort::ConstOpAttr attribute, Field& field) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  field.Add(values.begin(), values.end());
}

void write_attribute(Ort::ConstOpAttr attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  proto.set_name(attribute.GetName());
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      proto.set_i(read_one<std::int64_t>(attribute));
      return proto.set_type(Proto::INT);
    case ORT_OP_ATTR_FLOAT:
      proto.set_f(read_one<float>(attribute));
      return proto.set_type(Proto::FLOAT);
    case ORT_OP_ATTR_STRING:
      proto.set_s(read_one<std::string>(attribute));
      return proto.set_type(Proto::STRING);
    case ORT_OP_ATTR_INTS:
      read_list<std::int64_t>(attribute, *proto.mutable_ints());
      return proto.set_type(Proto::INTS);
    case ORT_OP_ATTR_FLOATS:
      read_list<float>(attribute, *proto.mutable_floats());
      return proto.set_type(Proto::FLOATS);
    case ORT_OP_ATTR_STRINGS:
      read_list<std::string>(attribute, *proto.mutable_strings());
      return proto.set_type(Proto::STRINGS);
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      write_tensor(tensor.GetConst(), *proto.mutable_t());
      return proto.set_type(Proto::TENSOR);
    }
    default: throw Error("ONNX Runtime does not give attribute '" + proto.name() + "'");
  }
}

/// ONNX Runtime makes an initializer of every constant. As weights, passes could not read them.
void write_constant(Ort::ConstValueInfo value, onnx::NodeProto& proto) {
  proto.set_op_type("Constant");
  proto.add_output(value.GetName());
  onnx::AttributeProto& attribute = *proto.add_attribute();
  attribute.set_name("value");
  attribute.set_type(onnx::AttributeProto::TENSOR);
  write_tensor(initializer_of(value), *attribute.mutable_t());
}

void write_node(Ort::ConstNode node, onnx::NodeProto& proto);

void write_subgraph(Ort::ConstGraph graph, onnx::GraphProto& proto) {
  for (const Ort::ConstValueInfo& input : graph.GetInputs()) declare(input, *proto.add_input());
  for (const Ort::ConstValueInfo& output : graph.GetOutputs()) declare(output, *proto.add_output());
  for (const Ort::ConstValueInfo& initializer : graph.GetInitializers()) {
    if (initializer.IsFromOuterScope()) continue;
    onnx::TensorProto& tensor = *proto.add_initializer();
    tensor.set_name(initializer.GetName());
    write_tensor(initializer_of(initializer), tensor);
  }
  for (const Ort::ConstNode& node : graph.GetNodes()) write_node(node, *proto.add_node());
}

void write_node(Ort::ConstNode node, onnx::NodeProto& proto) {
  proto.set_name(node.GetName());
  proto.set_domain(node.GetDomain());
  proto.set_op_type(node.GetOperatorType());
  for (const Ort::ConstValueInfo& input : node.GetInputs())
    proto.add_input(input == nullptr ? "" : input.GetName());
  for (const Ort::ConstValueInfo& output : node.GetOutputs())
    proto.add_output(output == nullptr ? "" : output.GetName());
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetType() != ORT_OP_ATTR_GRAPH)
      write_attribute(attribute, *proto.add_attribute());
  }
  for (const auto& [name, graph] : node.GetSubgraphs()) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    write_subgraph(graph, *attribute.mutable_g());
  }
}

}  // namespace

Values values_read(Ort::ConstNode node) {
  Values values = without_null(node.GetInputs());
  for (const Ort::ConstValueInfo& value : node.GetImplicitInputs()) values.push_back(value);
  return values;
}

Values values_made(Ort::ConstNode node) { return without_null(node.GetOutputs()); }

Graph translate(Ort::ConstGraph host, std::span<const Ort::ConstNode> nodes,
                std::span<const Ort::ConstValueInfo> outputs, Weights weights) {
  onnx::ModelProto model;
  model.set_ir_version(host.GetOnnxIRVersion());
  const bool is_classical = std::ranges::all_of(
      nodes, [](Ort::ConstNode node) { return node.GetDomain() == "ai.onnx.ml"; });
  for (const auto& [domain, version] : host.GetOperatorSets()) {
    // Where a file imports no default domain, the host adds its latest, which may be too new.
    if (is_classical && domain.empty()) continue;
    auto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }

  onnx::GraphProto& graph = *model.mutable_graph();
  std::set<std::string> known;
  for (const Ort::ConstNode& node : nodes) {
    write_node(node, *graph.add_node());
    for (const Ort::ConstValueInfo& value : values_made(node)) known.insert(value.GetName());
  }
  Tensors initializers;
  for (const Ort::ConstNode& node : nodes) {
    for (const Ort::ConstValueInfo& value : values_read(node)) {
      if (!known.insert(value.GetName()).second) continue;
      if (!value.IsConstantInitializer()) {
        declare(value, *graph.add_input());
      } else if (const Tensor tensor = view_tensor(initializer_of(value)); tensor.size() == 1) {
        write_constant(value, *graph.add_node());
      } else {
        initializers[value.GetName()] = weights == Weights::copied ? copy_to(tensor, {}) : tensor;
      }
    }
  }
  for (const Ort::ConstValueInfo& output : outputs) declare(output, *graph.add_output());
  const std::string bytes = model.SerializeAsString();
  return Graph::parse(std::as_bytes(std::span(bytes)), initializers);
}

}  // namespace syclone::ort
