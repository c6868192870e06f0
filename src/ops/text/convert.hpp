#pragma once

#include "syclone/tensor.hpp"

namespace syclone::ops {

/// Converts between strings and numbers, or between numbers. Floats are written with eight digits.
/// Throws `Error` for a string that is no number.
Tensor convert_on_host(const Tensor& tensor, DType type);

}  // namespace syclone::ops
