#pragma once

#include <cstdint>

#include "syclone/dtype.hpp"

namespace syclone {

/// The type that ONNX numbers `code`. Throws `Error` for one that Syclone lacks.
DType dtype_from_onnx(std::int64_t code);

}  // namespace syclone
