// The types that kernels are compiled for.
#pragma once

#include <cstdint>

#include "syclone/dtype.hpp"

namespace syclone::cpu {

/// An element of any type that is only moved.
template <class Word>
struct [[gnu::may_alias]] UnitOf {
  Word bits;
};

/// Calls `visitor` with a value of `width` bytes: 1, 2, 4 or 8.
template <class Visitor>
[[gnu::always_inline]] inline void visit_unit(int width, const Visitor& visitor) {
  switch (width) {
    case 1: return visitor(UnitOf<std::uint8_t>{});
    case 2: return visitor(UnitOf<std::uint16_t>{});
    case 4: return visitor(UnitOf<std::uint32_t>{});
    default: return visitor(UnitOf<std::uint64_t>{});
  }
}

constexpr bool is_number(DType type) {
  return type == DType::float32 || type == DType::float64 || type == DType::int32 ||
         type == DType::int64;
}

/// The one of those that holds all values of `type`, unless that is uint64.
constexpr DType number_for(DType type) {
  if (is_float(type)) return type == DType::float64 ? type : DType::float32;
  return size_of(type) < 4 || type == DType::int32 ? DType::int32 : DType::int64;
}

/// Calls `visitor` with a value of a type for which `is_number` holds.
template <class Visitor>
[[gnu::always_inline]] inline void visit_number(DType type, const Visitor& visitor) {
  switch (type) {
    case DType::float32: return visitor(float{});
    case DType::float64: return visitor(double{});
    case DType::int32: return visitor(std::int32_t{});
    default: return visitor(std::int64_t{});
  }
}

}  // namespace syclone::cpu
