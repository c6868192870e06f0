// Sharing tensors with Python, without copies.
#pragma once

#include <nanobind/nanobind.h>

#include "syclone/tensor.hpp"

namespace syclone::python {

/// Views a strided buffer whose items have the size of `dtype`.
Tensor from_buffer(nanobind::handle array, DType dtype);

/// Consumes a DLPack capsule.
Tensor from_dlpack(nanobind::handle capsule, bool writable);

nanobind::object to_dlpack(const Tensor& tensor, bool versioned);

}  // namespace syclone::python
