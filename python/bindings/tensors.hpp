// Sharing tensors with Python, without copies.
#pragma once

#include <nanobind/nanobind.h>

#include "syclone/tensor.hpp"

namespace syclone::python {

/// Views a strided buffer whose items have the size of `dtype`.
Tensor from_buffer(nanobind::handle array, DType dtype);

/// A NumPy view of a host tensor. The types that NumPy lacks come as unsigned integers.
nanobind::object to_numpy(const Tensor& tensor);

/// A tensor of strings from a list of `str` or `bytes`, and back to a list of `str`.
Tensor from_texts(const nanobind::list& items, Shape shape);
nanobind::list to_texts(const Tensor& tensor);

/// Consumes a DLPack capsule.
Tensor from_dlpack(nanobind::handle capsule, bool writable);

nanobind::object to_dlpack(const Tensor& tensor, bool versioned);

}  // namespace syclone::python
