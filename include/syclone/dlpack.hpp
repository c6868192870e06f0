// Sharing tensors with other libraries through DLPack, whose own header defines these types.
#pragma once

#include "syclone/tensor.hpp"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace syclone {

/// Views a tensor on the CPU or a CUDA device. It takes over `managed`, even if it throws `Error`.
Tensor from_dlpack(DLManagedTensorVersioned* managed);
Tensor from_dlpack(DLManagedTensor* managed);

/// Shares a tensor until the result's deleter is called. `Managed` is one of the two types above.
/// Throws `Error` for what other libraries cannot read.
template <class Managed>
Managed* to_dlpack(const Tensor& tensor);

}  // namespace syclone
