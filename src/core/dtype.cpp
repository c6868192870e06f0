#include "core/dtype.hpp"

#include <array>
#include <utility>

#include "core/error.hpp"

namespace syclone {
namespace {

constexpr auto names = std::to_array<std::pair<DType, std::string_view>>({
    {DType::float32, "float32"},
    {DType::float16, "float16"},
    {DType::bfloat16, "bfloat16"},
    {DType::float64, "float64"},
    {DType::int8, "int8"},
    {DType::int16, "int16"},
    {DType::int32, "int32"},
    {DType::int64, "int64"},
    {DType::uint8, "uint8"},
    {DType::uint16, "uint16"},
    {DType::uint32, "uint32"},
    {DType::uint64, "uint64"},
    {DType::boolean, "bool"},
    {DType::float8_e4m3fn, "float8_e4m3fn"},
    {DType::float8_e4m3fnuz, "float8_e4m3fnuz"},
    {DType::float8_e5m2, "float8_e5m2"},
    {DType::float8_e5m2fnuz, "float8_e5m2fnuz"},
    {DType::float8_e8m0fnu, "float8_e8m0fnu"},
    {DType::float4_e2m1fn, "float4_e2m1fn"},
    {DType::int4, "int4"},
    {DType::uint4, "uint4"},
    {DType::int2, "int2"},
    {DType::uint2, "uint2"},
});

}  // namespace

std::string_view to_string(DType type) {
  for (const auto& [candidate, name] : names) {
    if (candidate == type) return name;
  }
  fail("no element type has the number ", static_cast<int>(type));
}

DType parse_dtype(std::string_view name) {
  for (const auto& [type, candidate] : names) {
    if (candidate == name) return type;
  }
  fail("the element type ", name, " is not supported");
}

DType dtype_from_onnx(std::int64_t code) {
  for (const auto& entry : names) {
    if (static_cast<std::int64_t>(entry.first) == code) return entry.first;
  }
  require(code != 8, "strings are not supported");
  require(code != 14 && code != 15, "complex numbers are not supported");
  fail("ONNX's element type ", code, " is not supported");
}

}  // namespace syclone
