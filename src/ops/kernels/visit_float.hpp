#pragma once

#include "core/scalar.hpp"

namespace syclone {

/// Calls `visitor` with a value of the type that stores a float. A loop that stands inside the
/// visitor is free of tests for the type.
template <class Visitor>
void visit_float(DType type, const Visitor& visitor) {
  if (type == DType::float32) {
    visitor(float{});
  } else if (type == DType::float16) {
    visitor(Float16{});
  } else {
    visitor(BFloat16{});
  }
}

}  // namespace syclone
