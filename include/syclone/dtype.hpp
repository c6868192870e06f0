#pragma once

#include <cstdint>
#include <string_view>

namespace syclone {

/// The type of a tensor's elements. The numbers are those of ONNX's `TensorProto.DataType`.
enum class DType : std::uint8_t {
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
  float8_e4m3fn = 17,
  float8_e4m3fnuz = 18,
  float8_e5m2 = 19,
  float8_e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4_e2m1fn = 23,
  float8_e8m0fnu = 24,
  uint2 = 25,
  int2 = 26,
};

/// Whether `type` is a code of up to eight bits that is only stored, moved and converted.
/// In a tensor each code has a byte to itself, and lies in its low bits.
constexpr bool is_coded(DType type) { return type > DType::bfloat16; }

/// Bytes per element.
constexpr int size_of(DType type) {
  if (is_coded(type)) return 1;
  switch (type) {
    case DType::boolean:
    case DType::int8:
    case DType::uint8: return 1;
    case DType::float16:
    case DType::bfloat16:
    case DType::int16:
    case DType::uint16: return 2;
    case DType::float32:
    case DType::int32:
    case DType::uint32: return 4;
    default: return 8;
  }
}

/// Whether `type` is one of the two 16-bit float types.
constexpr bool is_half(DType type) { return type == DType::float16 || type == DType::bfloat16; }

constexpr bool is_float(DType type) {
  return is_half(type) || type == DType::float32 || type == DType::float64;
}

/// NumPy's name for `type`, such as "float32" or "bool".
std::string_view to_string(DType type);

/// The inverse of `to_string`. Throws `Error` for a name that is not a `DType`'s.
DType parse_dtype(std::string_view name);

}  // namespace syclone
