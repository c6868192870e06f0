#pragma once

#include <cstdint>

#include "syclone/dtype.hpp"

namespace syclone::gpu {

/// Calls `visitor` with a value of the type that the primitives compute `type` in. None of them
/// orders uint64.
template <class Visitor>
void visit_number(DType type, const Visitor& visitor) {
  if (type == DType::float64) return visitor(double{});
  if (is_float(type) || type == DType::boolean) return visitor(float{});
  visitor(std::int64_t{});
}

}  // namespace syclone::gpu
