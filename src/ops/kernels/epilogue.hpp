// What a matrix product or a convolution does to its sums before it stores them.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/scalar.hpp"
#include "ops/kernels/function.hpp"

namespace syclone {

struct Activation {
  enum class Kind : std::uint8_t { none, clamp, gelu, gelu_tanh, silu };

  Kind kind = Kind::none;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();

  [[nodiscard]] float clamp(float x) const { return lesser(greater(x, lowest), highest); }

  float operator()(float x) const {
    switch (kind) {
      case Kind::clamp: return clamp(x);
      case Kind::gelu: return apply_fusible(Fn::gelu, x, x);
      case Kind::gelu_tanh: return apply_fusible(Fn::gelu_tanh, x, x);
      case Kind::silu: return x * apply_fusible(Fn::sigmoid, x, x);
      default: return x;
    }
  }
};

/// activation(scale * sum + bias[column] + residual[position]).
struct Epilogue {
  float scale = 1;
  const float* bias = nullptr;
  Source residual;  ///< Laid out like the result.
  Activation activation;

  /// Only sums in float have an epilogue.
  template <class T>
  T operator()(T sum, std::int32_t column, std::int64_t position) const {
    if constexpr (std::is_same_v<T, float>) {
      sum *= scale;
      if (bias != nullptr) sum += bias[column];
      if (residual) sum += residual.load<float>(position);
      return activation(sum);
    } else {
      return sum;
    }
  }
};

}  // namespace syclone
