// Elements in memory and their conversion to the types that kernels compute in.
// Compiled for the host and for SYCL devices.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#ifdef __SYCL_DEVICE_ONLY__
#include <sycl/sycl.hpp>
#endif

#include "syclone/dtype.hpp"

namespace syclone {

/// IEEE binary16.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
#ifdef __SYCL_DEVICE_ONLY__
  explicit Float16(float value) : bits(sycl::bit_cast<std::uint16_t>(sycl::half(value))) {}
  explicit operator float() const { return sycl::bit_cast<sycl::half>(bits); }
#else
  explicit Float16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7FFFFFFF;
    std::uint32_t result = 0;
    if (magnitude >= 0x47800000) {  // 65536 or more, or NaN
      result = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
    } else if (magnitude < 0x38800000) {  // Subnormal: adding 0.5 rounds to steps of 2^-24.
      result = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000;
    } else {
      result = (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    }
    bits = static_cast<std::uint16_t>(result | (word >> 16 & 0x8000));
  }

  explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const float value = magnitude < 0x400
                            ? static_cast<float>(magnitude) * 0x1p-24F
                            : std::bit_cast<float>((magnitude << 13) +
                                                   (magnitude < 0x7C00 ? 0x38000000 : 0x70000000));
    return (bits & 0x8000) != 0 ? -value : value;
  }
#endif
};

/// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<std::uint16_t>(is_nan ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// Calls `visitor` with a value of the C++ type that stores `type`, unless that is bool. Kernels
/// that do not compute in double leave it out, as some devices refuse code that mentions it.
template <bool WithDouble, class Visitor>
constexpr void visit_storage(DType type, const Visitor& visitor) {
  switch (type) {
    case DType::float32: return visitor(float{});
    case DType::float16: return visitor(Float16{});
    case DType::bfloat16: return visitor(BFloat16{});
    case DType::int8: return visitor(std::int8_t{});
    case DType::int16: return visitor(std::int16_t{});
    case DType::int32: return visitor(std::int32_t{});
    case DType::string:
    case DType::int64: return visitor(std::int64_t{});
    case DType::uint16: return visitor(std::uint16_t{});
    case DType::uint32: return visitor(std::uint32_t{});
    case DType::uint64: return visitor(std::uint64_t{});
    case DType::float64:
      if constexpr (WithDouble) visitor(double{});
      return;
    default: return visitor(std::uint8_t{});
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_class_v<To> || std::is_class_v<From>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Elements that a kernel reads, of a type that is only known at run time.
struct Source {
  const void* data = nullptr;
  DType type = DType::float32;

  explicit operator bool() const { return data != nullptr; }

  template <class T>
  [[nodiscard]] const T* as() const {
    return static_cast<const T*>(data);
  }

  template <class T>
  [[nodiscard]] T load(std::int64_t index) const {
    T result{};
    visit_storage<std::is_same_v<T, double>>(
        type, [&]<class Stored>(Stored) { result = convert<T>(as<Stored>()[index]); });
    return result;
  }
};

/// Elements that a kernel writes, of a type that is only known at run time.
struct Sink {
  void* data = nullptr;
  DType type = DType::float32;

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }

  template <class T>
  void store(std::int64_t index, T value) const {
    if (type == DType::boolean) {
      as<std::uint8_t>()[index] = value != T{0} ? 1 : 0;
      return;
    }
    visit_storage<std::is_same_v<T, double>>(
        type, [&]<class Stored>(Stored) { as<Stored>()[index] = convert<Stored>(value); });
  }
};

}  // namespace syclone
