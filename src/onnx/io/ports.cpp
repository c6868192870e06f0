#include "onnx/io/ports.hpp"

#include <algorithm>
#include <ranges>

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "ir/ports.hpp"
#include "onnx/io/source.hpp"
#include "onnx/operators/ml/attributes.hpp"

namespace syclone::interchange {
namespace {

using DeclaredShape = decltype(TensorInfo::shape);

/// Exporters write an unknown size as nothing, a negative number, "?" or "None".
DeclaredShape read_extents(const onnx::TensorShapeProto& shape) {
  DeclaredShape extents;
  for (const auto& dim : shape.dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      extents.emplace_back(dim.dim_value());
    } else {
      extents.emplace_back(dim.dim_param() == "?" || dim.dim_param() == "None" ? ""
                                                                               : dim.dim_param());
    }
  }
  return extents;
}

const onnx::NodeProto* find_zip_map(const onnx::GraphProto& graph, std::string name) {
  for (const onnx::NodeProto& node : graph.node() | std::views::reverse) {
    if (std::ranges::count(node.output(), name) == 0) continue;
    if (operator_of(node) == "ai.onnx.ml.ZipMap") return &node;
    if (operator_of(node) != "Identity" || node.input_size() != 1) break;
    name = node.input(0);
  }
  return nullptr;
}

Tensor keys_of(const onnx::NodeProto& zip_map) {
  const auto* texts = find_attribute(zip_map, "classlabels_strings");
  if (texts != nullptr && texts->strings_size() > 0)
    return ops::vector_of<std::string>({texts->strings().begin(), texts->strings().end()});
  const auto* numbers = find_attribute(zip_map, "classlabels_int64s");
  require(numbers != nullptr, origin_of(zip_map), " has no labels");
  return ops::vector_of<std::int64_t>({numbers->ints().begin(), numbers->ints().end()});
}

}  // namespace

void add_output(const onnx::ValueInfoProto& declared, ir::Value value) {
  if (const TensorInfo port = read_port(declared); port.key_dtype) {
    require(port.is_sequence, "it is declared as a map, but the model computes a tensor");
    return value.graph().add_output(port, value);
  }
  TensorInfo info = ir::describe(declared.name(), value.type());
  const auto& type = declared.type().tensor_type();
  if (type.elem_type() != onnx::TensorProto::UNDEFINED) {
    require(dtype_from_onnx(type.elem_type()) == info.dtype, "it is declared as ",
            dtype_from_onnx(type.elem_type()), ", but the model computes ", info.dtype);
  }
  // Declared sizes are often stale in edited models, so they only name what is not fixed.
  const DeclaredShape extents = read_extents(type.shape());
  for (std::size_t axis = 0; extents.size() == info.shape.size() && axis < extents.size(); ++axis) {
    const auto* name = std::get_if<std::string>(&extents[axis]);
    if (name != nullptr && !name->empty() && !value.shape()[axis].is_constant())
      info.shape[axis] = *name;
  }
  value.graph().add_output(info, value);
}

TensorInfo read_port(const onnx::ValueInfoProto& declared) {
  TensorInfo info{declared.name(), DType::float32, {}};
  const onnx::TypeProto* type = &declared.type();
  info.is_optional = type->has_optional_type();
  if (info.is_optional) type = &type->optional_type().elem_type();
  info.is_sequence = type->has_sequence_type();
  if (info.is_sequence) type = &type->sequence_type().elem_type();
  if (type->has_map_type()) {
    info.key_dtype = dtype_from_onnx(type->map_type().key_type());
    require(info.key_dtype == DType::int64 || info.key_dtype == DType::string, "its keys are ",
            *info.key_dtype, ": expected int64 or strings");
    type = &type->map_type().value_type();
  }
  require(type->has_tensor_type() || type->value_case() == onnx::TypeProto::VALUE_NOT_SET,
          "only tensors, maps, sequences of either and optionals of those are supported");
  const auto& tensor = type->tensor_type();
  if (tensor.elem_type() != onnx::TensorProto::UNDEFINED)
    info.dtype = dtype_from_onnx(tensor.elem_type());
  info.has_shape = tensor.has_shape() && !info.key_dtype;
  if (info.has_shape) info.shape = read_extents(tensor.shape());
  return info;
}

void declare_maps(onnx::GraphProto& graph) {
  for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
    const auto* maker = output.has_type() ? nullptr : find_zip_map(graph, output.name());
    if (maker == nullptr) continue;
    auto& map =
        *output.mutable_type()->mutable_sequence_type()->mutable_elem_type()->mutable_map_type();
    map.set_key_type(keys_of(*maker).dtype() == DType::string ? onnx::TensorProto::STRING
                                                              : onnx::TensorProto::INT64);
    map.mutable_value_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
  }
}

Tensor find_keys(const Source& source, const TensorInfo& output) {
  const onnx::NodeProto* maker = find_zip_map(source.model.graph(), output.name);
  require(maker != nullptr,
          "it is a sequence of maps, which only a ZipMap node of the main graph can make");
  return keys_of(*maker);
}

}  // namespace syclone::interchange
