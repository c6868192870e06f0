#include "onnx/io/ports.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "ir/ports.hpp"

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

}  // namespace

void add_output(const onnx::ValueInfoProto& declared, ir::Value value) {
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
  require(type->has_tensor_type() || type->value_case() == onnx::TypeProto::VALUE_NOT_SET,
          "only tensors, sequences of tensors and optionals of those are supported");
  const auto& tensor = type->tensor_type();
  if (tensor.elem_type() != onnx::TensorProto::UNDEFINED)
    info.dtype = dtype_from_onnx(tensor.elem_type());
  info.has_shape = tensor.has_shape();
  info.shape = read_extents(tensor.shape());
  return info;
}

}  // namespace syclone::interchange
