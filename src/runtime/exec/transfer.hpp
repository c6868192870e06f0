// Copies into, and views of, parts of tensors.
#pragma once

#include "syclone/tensor.hpp"

namespace syclone::runtime {

/// Copies between tensors of one shape, with any strides, types and devices. It waits for both the
/// run that writes `from` and the copy.
void copy_into(const Tensor& from, const Tensor& to);

/// The first positions along each axis.
Tensor corner_of(const Tensor& whole, const Shape& shape);

}  // namespace syclone::runtime
