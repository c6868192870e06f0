#pragma once

#include <array>
#include <cstddef>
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
  string = 8,  ///< See `Tensor::of_strings`.
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  complex64 = 14,  ///< A real and then an imaginary part, as in `std::complex`.
  complex128 = 15,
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

enum class DTypeKind : std::uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  complex,
  text
};

/// The encoding of a float of at most eight bits.
struct MinifloatFormat {
  static constexpr int none = -1;

  int mantissa_bits = 0;
  int bias = 0;
  int sign = 0;     ///< The sign's bit, or zero for a format of positive powers of two.
  int largest = 0;  ///< The bits of the largest finite number.
  int infinity = none;
  int nan = none;  ///< If it equals `sign`, there is no negative zero.
};

/// What an element type is.
struct DTypeTraits {
  DType type;
  std::string_view name;  ///< NumPy's, or that of the `ml_dtypes` package.
  DTypeKind kind;
  int bits;                     ///< In a file. In a tensor, each element takes whole bytes.
  bool is_coded = false;        ///< Only stored, moved and converted: no kernel computes in it.
  MinifloatFormat minifloat{};  ///< For coded floats.
};

/// Every element type. Sizes, names and the types of ONNX, NumPy and DLPack all follow from here.
inline constexpr auto dtype_table = [] {
  using enum DTypeKind;
  constexpr int none = MinifloatFormat::none;
  constexpr bool coded = true;
  // clang-format off
  return std::to_array<DTypeTraits>({
      {DType::float32,         "float32",         floating,         32},
      {DType::float16,         "float16",         floating,         16},
      {DType::bfloat16,        "bfloat16",        floating,         16},
      {DType::float64,         "float64",         floating,         64},
      {DType::complex64,       "complex64",       complex,          64},
      {DType::complex128,      "complex128",      complex,         128},
      {DType::int8,            "int8",            signed_integer,    8},
      {DType::int16,           "int16",           signed_integer,   16},
      {DType::int32,           "int32",           signed_integer,   32},
      {DType::int64,           "int64",           signed_integer,   64},
      {DType::uint8,           "uint8",           unsigned_integer,  8},
      {DType::uint16,          "uint16",          unsigned_integer, 16},
      {DType::uint32,          "uint32",          unsigned_integer, 32},
      {DType::uint64,          "uint64",          unsigned_integer, 64},
      {DType::boolean,         "bool",            boolean,           8},
      {DType::string,          "string",          text,             64},
      {DType::float8_e4m3fn,   "float8_e4m3fn",   floating,          8, coded, {3,   7, 0x80, 0x7E, none, 0x7F}},
      {DType::float8_e4m3fnuz, "float8_e4m3fnuz", floating,          8, coded, {3,   8, 0x80, 0x7F, none, 0x80}},
      {DType::float8_e5m2,     "float8_e5m2",     floating,          8, coded, {2,  15, 0x80, 0x7B, 0x7C, 0x7E}},
      {DType::float8_e5m2fnuz, "float8_e5m2fnuz", floating,          8, coded, {2,  16, 0x80, 0x7F, none, 0x80}},
      {DType::float8_e8m0fnu,  "float8_e8m0fnu",  floating,          8, coded, {0, 127,    0, 0xFE, none, 0xFF}},
      {DType::float4_e2m1fn,   "float4_e2m1fn",   floating,          4, coded, {1,   1, 0x08, 0x07, none, none}},
      {DType::int4,            "int4",            signed_integer,    4, coded},
      {DType::uint4,           "uint4",           unsigned_integer,  4, coded},
      {DType::int2,            "int2",            signed_integer,    2, coded},
      {DType::uint2,           "uint2",           unsigned_integer,  2, coded},
  });
  // clang-format on
}();

namespace detail {

/// For each number that a `DType` can hold, its row of the table counted from one, or zero.
inline constexpr auto dtype_rows = [] {
  std::array<std::uint8_t, 256> rows{};
  for (std::size_t row = 0; row < dtype_table.size(); ++row)
    rows[static_cast<std::size_t>(dtype_table[row].type)] = static_cast<std::uint8_t>(row + 1);
  return rows;
}();

[[noreturn]] void throw_unknown_dtype(DType type);

}  // namespace detail

/// Throws `Error` for a number that names no type, as do the functions below.
constexpr const DTypeTraits& traits_of(DType type) {
  const std::size_t row = detail::dtype_rows[static_cast<std::size_t>(type)];
  if (row == 0) detail::throw_unknown_dtype(type);
  return dtype_table[row - 1];
}

/// Whether `type` is a code of up to eight bits that is only stored, moved and converted.
/// In a tensor each code has a byte to itself, and lies in its low bits.
constexpr bool is_coded(DType type) { return traits_of(type).is_coded; }

/// Bits per element in a file.
constexpr int bits_of(DType type) { return traits_of(type).bits; }

/// Bytes per element in a tensor.
constexpr int size_of(DType type) { return (bits_of(type) + 7) / 8; }

/// Whether `type` is a float that kernels compute in, which leaves out the coded ones.
constexpr bool is_float(DType type) {
  return traits_of(type).kind == DTypeKind::floating && !is_coded(type);
}

/// Whether `type` is one of the two 16-bit float types.
constexpr bool is_half(DType type) { return is_float(type) && bits_of(type) == 16; }

/// Whether `type` is one of the two complex types.
constexpr bool is_complex(DType type) { return traits_of(type).kind == DTypeKind::complex; }

/// Whether values of `type` have gradients.
constexpr bool is_differentiable(DType type) { return is_float(type) || is_complex(type); }

/// The type of a complex number's parts. Any other type stays as it is.
constexpr DType real_type(DType type) {
  return !is_complex(type) ? type : type == DType::complex64 ? DType::float32 : DType::float64;
}

/// Whether `type` is an integer that kernels compute in, which leaves out the coded ones and bool.
constexpr bool is_integer(DType type) {
  const DTypeKind kind = traits_of(type).kind;
  return (kind == DTypeKind::signed_integer || kind == DTypeKind::unsigned_integer) &&
         !is_coded(type);
}

/// NumPy's name for `type`, such as "float32" or "bool".
std::string_view to_string(DType type);

/// The inverse of `to_string`. Throws `Error` for a name that is not a `DType`'s.
DType parse_dtype(std::string_view name);

}  // namespace syclone
