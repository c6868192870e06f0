// What a matrix product or a convolution does to its sums before it stores them.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/scalar.hpp"
#include "ops/kernels/function.hpp"

namespace syclone {

struct Activation {
  /// In the order of their cost.
  enum class Kind : std::uint8_t {
    none,
    clamp,
    leaky_relu,
    hard_swish,
    sigmoid,
    gelu,
    gelu_tanh,
    silu
  };

  Kind kind = Kind::none;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
  float slope = 0;  ///< Of a leaky ReLU, below zero.

  [[nodiscard]] float clamp(float x) const { return lesser(greater(x, lowest), highest); }

  /// Calls `body` with the function, unless there is none. Its loops then hold no switch.
  template <class Body>
  void visit(const Body& body) const {
    switch (kind) {
      case Kind::none: return;
      case Kind::clamp: return body([&](float x) { return clamp(x); });
      case Kind::leaky_relu: return body([&](float x) { return x > 0 ? x : x * slope; });
      case Kind::hard_swish:
        return body([](float x) { return x * lesser(greater(x * (1.0F / 6) + 0.5F, 0.0F), 1.0F); });
      case Kind::sigmoid: return body([](float x) { return apply_fusible(Fn::sigmoid, x, x); });
      case Kind::gelu: return body([](float x) { return apply_fusible(Fn::gelu, x, x); });
      case Kind::gelu_tanh: return body([](float x) { return apply_fusible(Fn::gelu_tanh, x, x); });
      case Kind::silu: return body([](float x) { return x * apply_fusible(Fn::sigmoid, x, x); });
    }
  }

  float operator()(float x) const {
    visit([&](const auto& function) { x = function(x); });
    return x;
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
