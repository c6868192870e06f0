#include "tensors.hpp"

#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include <string>
#include <type_traits>
#include <utility>

#include "syclone/dlpack.hpp"
#include "syclone/error.hpp"

namespace syclone::python {
namespace {

namespace nb = nanobind;

/// The types that NumPy lacks are unsigned integers of their size.
nb::dlpack::dtype numpy_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const DTypeKind kind = traits_of(dtype).kind;
  const Code code = is_coded(dtype) || dtype == DType::bfloat16 ? Code::UInt
                    : kind == DTypeKind::floating               ? Code::Float
                    : kind == DTypeKind::signed_integer         ? Code::Int
                    : kind == DTypeKind::boolean                ? Code::Bool
                                                                : Code::UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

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

/// Bytes that are not UTF-8 pass through a `str` unharmed.
constexpr const char* keep_bytes = "surrogateescape";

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

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.device() != DeviceId{}) throw InputError("the tensor is not on the host");
  const nb::capsule owner(new Tensor(tensor),
                          [](void* self) noexcept { delete static_cast<Tensor*>(self); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner,
                                tensor.strides().data(), numpy_type(tensor.dtype()))
      .cast(nb::rv_policy::reference);
}

Tensor from_texts(const nb::list& items, Shape shape) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const nb::handle item : items) {
    const nb::object bytes = nb::isinstance<nb::str>(item)
                                 ? nb::steal(PyUnicode_AsEncodedString(item.ptr(), "utf-8", keep_bytes))
                                 : nb::borrow(item);
    if (!bytes) PyErr_Clear();
    if (!bytes || !nb::isinstance<nb::bytes>(bytes))
      throw InputError(std::string("it holds ") + nb::repr(item).c_str() + ": expected strings");
    texts.emplace_back(PyBytes_AsString(bytes.ptr()), PyBytes_Size(bytes.ptr()));
  }
  return Tensor::of_strings(std::move(texts), std::move(shape));
}

nb::list to_texts(const Tensor& tensor) {
  nb::list items;
  for (const std::string& text : tensor.strings())
    items.append(nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), keep_bytes)));
  return items;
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
