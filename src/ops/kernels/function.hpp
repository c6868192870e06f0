// The scalar functions of element-wise ops. Compiled for the host and for SYCL devices.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "ops/kernels/math.hpp"

namespace syclone {

/// Comparisons give 0 or 1. `maximum` and `minimum` pass NaN on.
enum class Fn : std::uint8_t {
  // The fusible functions, which are short enough for every tuned kernel to implement.
  identity,
  neg,
  abs,
  sqrt,
  exp,
  log,
  tanh,
  sigmoid,
  erf,
  gelu,
  gelu_tanh,  ///< Its usual approximation.
  floor,
  ceil,
  round,
  add,
  sub,
  mul,
  div,
  maximum,
  minimum,
  equal,
  not_equal,
  less,
  less_equal,
  when,    ///< b if a is not zero, else -0, which adding leaves without trace.
  unless,  ///< b if a is zero, else -0.
  select,  ///< b if a is not zero, else c. Programs write it as `when` plus `unless`.

  // Functions that a tuned kernel may lack.
  pow,
  fmod,  ///< The remainder that has the dividend's sign.
  mod,   ///< The remainder that has the divisor's sign.
  expm1,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
};

constexpr bool is_fusible(Fn fn) { return fn <= Fn::select; }
constexpr bool is_unary_fusible(Fn fn) { return fn < Fn::add; }
constexpr bool is_unary(Fn fn) { return fn < Fn::add || (Fn::expm1 <= fn && fn <= Fn::atanh); }
constexpr bool is_symmetric(Fn fn) {
  return fn == Fn::add || fn == Fn::mul || (Fn::maximum <= fn && fn <= Fn::not_equal);
}
constexpr bool is_comparison(Fn fn) { return Fn::equal <= fn && fn <= Fn::less_equal; }

/// The approximate GELU is x logistic(gelu_slope (x + gelu_cubic x^3)).
inline constexpr float gelu_slope =
    2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
inline constexpr float gelu_cubic = 0.044715F;

/// The fusible functions on floats. Unary ones ignore `b`.
template <class T>
[[gnu::always_inline]] inline T apply_fusible(Fn fn, T a, T b) {
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return math::fabs(a);
    case Fn::sqrt: return square_root(a);
    case Fn::exp: return math::exp(a);
    case Fn::log: return math::log(a);
    case Fn::tanh: return math::tanh(a);
    case Fn::sigmoid: return logistic(a);
    case Fn::erf: return math::erf(a);
    case Fn::gelu: return a / 2 * (1 + math::erf(a * (std::numbers::sqrt2_v<T> / 2)));
    case Fn::gelu_tanh: return a * logistic(a * (gelu_slope + gelu_slope * gelu_cubic * a * a));
    case Fn::floor: return math::floor(a);
    case Fn::ceil: return math::ceil(a);
    case Fn::round: return math::rint(a);
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::maximum: return greater(a, b);
    case Fn::minimum: return lesser(a, b);
    case Fn::equal: return a == b ? 1 : 0;
    case Fn::not_equal: return a != b ? 1 : 0;
    case Fn::less: return a < b ? 1 : 0;
    case Fn::less_equal: return a <= b ? 1 : 0;
    case Fn::when: return a != 0 ? b : -T{0};
    case Fn::unless: return a != 0 ? -T{0} : b;
    default: return a;
  }
}

template <std::floating_point T>
T apply(Fn fn, T a, T b) {
  switch (fn) {
    case Fn::pow: return math::pow(a, b);
    case Fn::fmod: return math::fmod(a, b);
    case Fn::expm1: return math::expm1(a);
    case Fn::log1p: return math::log1p(a);
    case Fn::sin: return math::sin(a);
    case Fn::cos: return math::cos(a);
    case Fn::tan: return math::tan(a);
    case Fn::asin: return math::asin(a);
    case Fn::acos: return math::acos(a);
    case Fn::atan: return math::atan(a);
    case Fn::sinh: return math::sinh(a);
    case Fn::cosh: return math::cosh(a);
    case Fn::asinh: return math::asinh(a);
    case Fn::acosh: return math::acosh(a);
    case Fn::atanh: return math::atanh(a);
    default: return apply_fusible(fn, a, b);
  }
}

template <std::integral T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    if (exponent < 0) exponent &= 1;
  }
  std::uint64_t result = 1;
  for (auto square = static_cast<std::uint64_t>(base); exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) result *= square;
    square *= square;
  }
  return static_cast<T>(result);
}

/// Numbers of 32 bits are divided several times as fast. The divisor is neither 0 nor -1.
template <std::integral T>
T quotient(T a, T b) {
  const auto x = static_cast<std::int32_t>(a);
  const auto y = static_cast<std::int32_t>(b);
  return std::is_signed_v<T> && static_cast<T>(x) == a && static_cast<T>(y) == b
             ? static_cast<T>(x / y)
             : a / b;
}

/// Integers wrap, and dividing by zero gives zero: no input may trap.
template <std::integral T>
T apply(Fn fn, T a, T b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool by_minus_one = std::is_signed_v<T> && b == static_cast<T>(-1);
  const auto is_negative = [](T value) { return std::is_signed_v<T> && value >> 63 != 0; };
  switch (fn) {
    case Fn::neg: return static_cast<T>(-x);
    case Fn::abs: return is_negative(a) ? static_cast<T>(-x) : a;
    case Fn::add: return static_cast<T>(x + y);
    case Fn::sub: return static_cast<T>(x - y);
    case Fn::mul: return static_cast<T>(x * y);
    case Fn::div: return b == 0 || by_minus_one ? static_cast<T>(x * y) : quotient(a, b);
    case Fn::fmod:
    case Fn::mod: {
      const T rest = b == 0 || by_minus_one ? 0 : a - quotient(a, b) * b;
      return fn == Fn::mod && rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
    }
    case Fn::pow: return integer_power(a, b);
    case Fn::bit_and: return a & b;
    case Fn::bit_or: return a | b;
    case Fn::bit_xor: return a ^ b;
    case Fn::shift_left: return y < 64 ? static_cast<T>(x << y) : 0;
    case Fn::shift_right: return y < 64 ? static_cast<T>(x >> y) : 0;
    case Fn::maximum: return a < b ? b : a;
    case Fn::minimum: return b < a ? b : a;
    case Fn::equal: return a == b ? 1 : 0;
    case Fn::not_equal: return a != b ? 1 : 0;
    case Fn::less: return a < b ? 1 : 0;
    case Fn::less_equal: return a <= b ? 1 : 0;
    case Fn::when: return a != 0 ? b : 0;
    case Fn::unless: return a != 0 ? 0 : b;
    default: return a;
  }
}

/// `apply` for `add`, `mul`, `maximum` and `minimum`, without the code of all other functions.
template <class T>
T fold(Fn fn, T a, T b) {
  switch (fn) {
    case Fn::mul: return apply(Fn::mul, a, b);
    case Fn::maximum: return apply(Fn::maximum, a, b);
    case Fn::minimum: return apply(Fn::minimum, a, b);
    default: return apply(Fn::add, a, b);
  }
}

}  // namespace syclone
