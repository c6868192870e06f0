#pragma once

#include <cstdint>

#include "syclone/dtype.hpp"

namespace syclone {

/// The type that ONNX numbers `code`. Throws `Error` for one that Syclone lacks.
DType dtype_from_onnx(std::int64_t code);

/// How many bits an element has in a file.
constexpr int bits_of(DType type) {
  if (type == DType::int2 || type == DType::uint2) return 2;
  return type == DType::int4 || type == DType::uint4 || type == DType::float4_e2m1fn
             ? 4
             : 8 * size_of(type);
}

}  // namespace syclone
