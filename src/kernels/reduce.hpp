// Reductions, and the normalisations that are built on them.
#pragma once

#include <cstdint>
#include <limits>

#include "core/scalar.hpp"
#include "kernels/function.hpp"

namespace syclone {

/// Folds the middle axis of a dense [outer, length, inner] array.
struct ReduceProblem {
  Fn fn = Fn::add;    ///< `add`, `mul`, `maximum` or `minimum`.
  bool mean = false;  ///< Divides by `length`.
  Source input;
  Sink output;
  std::int32_t outer = 0;
  std::int32_t length = 0;
  std::int32_t inner = 0;
};

/// What folding nothing with `fn` gives.
template <class T>
constexpr T neutral_element(Fn fn) {
  using Limits = std::numeric_limits<T>;
  switch (fn) {
    case Fn::mul: return 1;
    case Fn::maximum: return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    case Fn::minimum: return Limits::has_infinity ? Limits::infinity() : Limits::max();
    default: return 0;
  }
}

/// Normalises each row of a dense matrix.
struct NormalizeProblem {
  enum class Kind : std::uint8_t { softmax, log_softmax, layer_norm };

  Kind kind = Kind::softmax;
  Source input;
  Sink output;
  std::int32_t rows = 0;
  std::int32_t columns = 0;

  // For `layer_norm`.
  const float* scale = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
};

}  // namespace syclone
