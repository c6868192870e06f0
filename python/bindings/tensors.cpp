#include "tensors.hpp"

#include <dlpack/dlpack.h>

#include <string>
#include <type_traits>
#include <utility>

#include "syclone/dlpack.hpp"
#include "syclone/error.hpp"

namespace syclone::python {
namespace {

namespace nb = nanobind;

/// The capsule's name before and after a consumer takes it.
template <class Managed>
constexpr const char* fresh_name =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";
template <class Managed>
constexpr const char* used_name =
    std::is_same_v<Managed, DLManagedTensor> ? "used_dltensor" : "used_dltensor_versioned";

template <class Managed>
Managed* contents(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, fresh_name<Managed>) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, fresh_name<Managed>));
}

template <class Managed>
Tensor consume(nb::handle capsule, Managed* managed) {
  PyCapsule_SetName(capsule.ptr(), used_name<Managed>);
  return syclone::from_dlpack(managed);
}

template <class Managed>
nb::object produce(const Tensor& tensor) {
  auto* managed = syclone::to_dlpack<Managed>(tensor);
  PyObject* capsule = PyCapsule_New(managed, fresh_name<Managed>, [](PyObject* self) {
    if (auto* unused = contents<Managed>(self)) unused->deleter(unused);
  });
  if (capsule != nullptr) return nb::steal(capsule);
  managed->deleter(managed);
  throw nb::python_error();
}

}  // namespace

Tensor from_buffer(nb::handle array, DType dtype) {
  auto request = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(array.ptr(), request.get(), PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::shared_ptr<Py_buffer> buffer(request.release(), [](Py_buffer* self) {
    const nb::gil_scoped_acquire lock;
    PyBuffer_Release(self);
    delete self;
  });
  if (buffer->itemsize != size_of(dtype))
    throw InputError("its items do not have the size of its type");
  Strides strides(buffer->strides, buffer->strides + buffer->ndim);
  for (std::int64_t& stride : strides) stride /= buffer->itemsize;
  return {{buffer, buffer->buf},
          dtype,
          Shape(buffer->shape, buffer->shape + buffer->ndim),
          {},
          strides};
}

Tensor from_dlpack(nb::handle capsule, bool writable) {
  if (auto* managed = contents<DLManagedTensorVersioned>(capsule.ptr())) {
    if (writable && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0)
      throw InputError("it is read-only");
    return consume(capsule, managed);
  }
  if (auto* managed = contents<DLManagedTensor>(capsule.ptr())) return consume(capsule, managed);
  throw InputError("its __dlpack__ gave no DLPack capsule");
}

nb::object to_dlpack(const Tensor& tensor, bool versioned) {
  return versioned ? produce<DLManagedTensorVersioned>(tensor) : produce<DLManagedTensor>(tensor);
}

}  // namespace syclone::python
