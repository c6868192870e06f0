// Tensors between ONNX Runtime and Syclone.
#pragma once

#include <syclone/tensor.hpp>

#include "api.hpp"

namespace syclone::ort {

/// Throws `Error` for a type that Syclone lacks.
DType dtype_of(ONNXTensorElementDataType type);

/// Whether ONNX Runtime packs several elements into a byte, where Syclone gives each its own.
bool is_packed(DType type);

/// Views a tensor's memory, unless it is packed.
Tensor view_tensor(Ort::ConstValue value);

/// The same for a tensor, a sequence or an optional.
Datum view_datum(Ort::ConstValue value);

/// Writes a dense tensor of a packed type as ONNX Runtime stores it.
void pack(const Tensor& tensor, void* to);

}  // namespace syclone::ort
