#include "tensors.hpp"

#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include <string>
#include <type_traits>
#include <utility>

#include "syclone/error.hpp"

namespace syclone::python {
namespace {

namespace nb = nanobind;

DLDataTypeCode dlpack_code(DType dtype) {
  switch (traits_of(dtype).kind) {
    case DTypeKind::boolean: return kDLBool;
    case DTypeKind::signed_integer: return kDLInt;
    case DTypeKind::unsigned_integer: return kDLUInt;
    case DTypeKind::floating: break;
  }
  return dtype == DType::bfloat16 ? kDLBfloat : kDLFloat;
}

DLDataType to_dlpack_type(DType dtype) {
  if (is_coded(dtype))
    throw InputError(std::string(to_string(dtype)) + " is shared through NumPy only");
  return {static_cast<std::uint8_t>(dlpack_code(dtype)), static_cast<std::uint8_t>(bits_of(dtype)),
          1};
}

DType from_dlpack_type(DLDataType type) {
  for (const DTypeTraits& traits : dtype_table) {
    if (!traits.is_coded && type.code == dlpack_code(traits.type) && type.bits == traits.bits &&
        type.lanes == 1)
      return traits.type;
  }
  throw InputError("its type is not supported (DLPack code " + std::to_string(type.code) + ", " +
                   std::to_string(type.bits) + " bits)");
}

DeviceId from_dlpack_device(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return {};
    case kDLCUDA:
    case kDLCUDAManaged: return {Backend::cuda, device.device_id};
    default:
      throw InputError("it is on DLPack device type " + std::to_string(device.device_type) +
                       ": expected the CPU or a CUDA device");
  }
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
  const std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  const DLTensor& source = managed->dl_tensor;
  return {{owner, static_cast<std::byte*>(source.data) + source.byte_offset},
          from_dlpack_type(source.dtype),
          Shape(source.shape, source.shape + source.ndim),
          from_dlpack_device(source.device),
          source.strides == nullptr ? Strides()
                                    : Strides(source.strides, source.strides + source.ndim)};
}

template <class Managed>
nb::object produce(const Tensor& tensor) {
  struct Export {
    Tensor tensor;
    Managed managed{};
  };
  auto exported = std::make_unique<Export>(Export{tensor});
  Managed& managed = exported->managed;
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) managed.version = {1, 0};
  managed.dl_tensor = {
      tensor.data(),
      {tensor.device().backend == Backend::cuda ? kDLCUDA : kDLCPU, tensor.device().index},
      static_cast<std::int32_t>(tensor.shape().size()),
      to_dlpack_type(tensor.dtype()),
      const_cast<std::int64_t*>(exported->tensor.shape().data()),
      const_cast<std::int64_t*>(exported->tensor.strides().data()),
      0};
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  PyObject* capsule = PyCapsule_New(&managed, fresh_name<Managed>, [](PyObject* self) {
    if (auto* unused = contents<Managed>(self)) unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  managed.manager_ctx = exported.release();
  return nb::steal(capsule);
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

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.device() != DeviceId{}) throw InputError("the tensor is not on the host");
  const nb::capsule owner(new Tensor(tensor),
                          [](void* self) noexcept { delete static_cast<Tensor*>(self); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const DLDataType type = to_dlpack_type(is_coded(tensor.dtype())            ? DType::uint8
                                         : tensor.dtype() == DType::bfloat16 ? DType::uint16
                                                                             : tensor.dtype());
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner,
                                tensor.strides().data(), {type.code, type.bits, type.lanes})
      .cast(nb::rv_policy::reference);
}

Tensor from_dlpack(nb::handle capsule, bool writable) {
  if (auto* managed = contents<DLManagedTensorVersioned>(capsule.ptr())) {
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      throw InputError("its DLPack version is not supported");
    if (writable && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0)
      throw InputError("it is read-only");
    return consume(capsule, managed);
  }
  if (auto* managed = contents<DLManagedTensor>(capsule.ptr())) return consume(capsule, managed);
  throw InputError("its __dlpack__ gave no DLPack capsule");
}

nb::object to_dlpack(const Tensor& tensor, bool versioned) {
  if (tensor.device().backend == Backend::sycl) {
    throw InputError("other libraries cannot use a sycl tensor's memory: copy it with numpy()");
  }
  return versioned ? produce<DLManagedTensorVersioned>(tensor) : produce<DLManagedTensor>(tensor);
}

}  // namespace syclone::python
