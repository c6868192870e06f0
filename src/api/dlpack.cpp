#include "syclone/dlpack.hpp"

#include <dlpack/dlpack.h>

#include "core/error.hpp"

namespace syclone {
namespace {

/// Nothing for the types whose elements lie otherwise than DLPack's would.
std::optional<DLDataType> dlpack_type(const DTypeTraits& traits) {
  if (traits.is_coded || traits.kind == DTypeKind::text) return std::nullopt;
  const DLDataTypeCode code = traits.kind == DTypeKind::boolean            ? kDLBool
                              : traits.kind == DTypeKind::signed_integer   ? kDLInt
                              : traits.kind == DTypeKind::unsigned_integer ? kDLUInt
                              : traits.kind == DTypeKind::complex          ? kDLComplex
                              : traits.type == DType::bfloat16             ? kDLBfloat
                                                                           : kDLFloat;
  return DLDataType{static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(traits.bits), 1};
}

DType from_dlpack_type(DLDataType type) {
  for (const DTypeTraits& traits : dtype_table) {
    const std::optional<DLDataType> own = dlpack_type(traits);
    if (own && own->code == type.code && own->bits == type.bits && type.lanes == 1)
      return traits.type;
  }
  fail<InputError>("its type is not supported (DLPack code ", type.code, ", ", type.bits, " bits)");
}

DeviceId from_dlpack_device(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return {};
    case kDLCUDA:
    case kDLCUDAManaged: return {Backend::cuda, device.device_id};
    default:
      fail<InputError>("it is on DLPack device type ", static_cast<int>(device.device_type),
                       ": expected the CPU or a CUDA device");
  }
}

template <class Managed>
Tensor take_over(Managed* managed) {
  const std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    require<InputError>(managed->version.major == DLPACK_MAJOR_VERSION,
                        "its DLPack version is not supported");
  }
  const DLTensor& source = managed->dl_tensor;
  return {{owner, static_cast<std::byte*>(source.data) + source.byte_offset},
          from_dlpack_type(source.dtype),
          Shape(source.shape, source.shape + source.ndim),
          from_dlpack_device(source.device),
          source.strides == nullptr ? Strides()
                                    : Strides(source.strides, source.strides + source.ndim)};
}

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* managed) { return take_over(managed); }
Tensor from_dlpack(DLManagedTensor* managed) { return take_over(managed); }

template <class Managed>
Managed* to_dlpack(const Tensor& tensor) {
  const std::optional<DLDataType> type = dlpack_type(traits_of(tensor.dtype()));
  if (!type)
    fail<InputError>(tensor.dtype(), " is shared through NumPy only, and not through DLPack");
  require<InputError>(
      tensor.device().backend != Backend::sycl,
      "other libraries cannot use a sycl tensor's memory: copy it to the host, as numpy() does");
  struct Export {
    Tensor tensor;
    Managed managed{};
  };
  auto* exported = new Export{tensor};
  Managed& managed = exported->managed;
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) managed.version = {1, 0};
  managed.dl_tensor = {
      tensor.data(),
      {tensor.device().backend == Backend::cuda ? kDLCUDA : kDLCPU, tensor.device().index},
      static_cast<std::int32_t>(tensor.shape().size()),
      *type,
      const_cast<std::int64_t*>(exported->tensor.shape().data()),
      const_cast<std::int64_t*>(exported->tensor.strides().data()),
      0};
  managed.manager_ctx = exported;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &managed;
}

template DLManagedTensor* to_dlpack(const Tensor&);
template DLManagedTensorVersioned* to_dlpack(const Tensor&);

}  // namespace syclone
