// NumPy's arrays through its own C interface. That takes a tenth of the time that the buffer
// protocol and DLPack do, which decides the latency of small models.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "syclone/tensor.hpp"

namespace syclone::python {

/// Call it once, before the functions below.
void import_numpy();

/// Views an array that the caller keeps alive. Nothing for any other object, for a subclass, and
/// for elements that are not plain numbers.
std::optional<Tensor> borrow_array(nanobind::handle object);

/// A view of a host tensor. The types that NumPy lacks come as unsigned integers, and strings as
/// an array of `str`.
nanobind::object to_numpy(const Tensor& tensor);

/// An array, a list of arrays, a dict, a list of dicts or None.
nanobind::object to_python(const Datum& datum);

/// From a list of `str` or `bytes`.
Tensor from_texts(const nanobind::list& items, Shape shape);

}  // namespace syclone::python
