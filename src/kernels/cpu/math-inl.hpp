// Vector forms of the fusible functions. Included once per instruction set.
#if defined(SYCLONE_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SYCLONE_CPU_MATH_INL
#undef SYCLONE_CPU_MATH_INL
#else
#define SYCLONE_CPU_MATH_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cstdint>
#include <limits>
#include <numbers>

#include "kernels/epilogue.hpp"
#include "kernels/function.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;

// Only instruction sets of a fixed width are compiled, so vectors can be held in arrays.
inline constexpr Tag tag;
inline constexpr int lanes = hn::MaxLanes(tag);
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec splat(float value) { return hn::Set(tag, value); }

/// Loads `count` elements, or a whole vector if there are more; the other lanes hold `filler`.
HWY_INLINE Vec load(const float* from, std::int64_t count = lanes, float filler = 0) {
  return HWY_LIKELY(count >= lanes) ? hn::LoadU(tag, from)
                                    : hn::LoadNOr(splat(filler), tag, from, count);
}

HWY_INLINE void store(Vec value, float* to, std::int64_t count = lanes) {
  if (HWY_LIKELY(count >= lanes)) {
    hn::StoreU(value, tag, to);
  } else {
    hn::StoreN(value, tag, to, count);
  }
}

/// Calls `body(index, count)` for each vector of `size` elements. The loop over whole vectors is
/// separate, so that it holds no test for the tail.
template <class Body>
HWY_INLINE void for_each_vector(std::int64_t size, const Body& body) {
  std::int64_t index = 0;
  for (; index + lanes <= size; index += lanes) body(index, lanes);
  if (index < size) body(index, size - index);
}

/// c0 + c1 x + c2 x^2 and so on.
template <class... Rest>
HWY_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// Unlike `hn::Min` and `hn::Max`, keeps NaN on every instruction set.
HWY_INLINE Vec clamp(Vec x, Vec lowest, Vec highest) {
  const Vec raised = hn::IfThenElse(hn::Lt(x, lowest), lowest, x);
  return hn::IfThenElse(hn::Lt(highest, raised), highest, raised);
}

// Highway's functions hold on part of the number line; these cover the rest.
HWY_INLINE Vec exp(Vec x) {
  const Vec result = hn::Exp(tag, clamp(x, splat(-110), splat(90)));
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

HWY_INLINE Vec log(Vec x) {
  const Vec special = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-infinity), hn::NaN(tag));
  return hn::IfThenElse(hn::Gt(x, splat(0)), hn::IfThenElse(hn::IsInf(x), x, hn::Log(tag, x)),
                        special);
}

HWY_INLINE Vec sigmoid(Vec x) { return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x)))); }

/// x P(x^2) / Q(x^2), a minimax fit of the relative error up to where erf rounds to one.
HWY_INLINE Vec erf(Vec x) {
  const Vec inner = clamp(x, splat(-4), splat(4));
  const Vec square = hn::Mul(inner, inner);
  const Vec numerator = polynomial(square, 1.1283791e+00F, 1.8869793e-01F, 5.2564126e-02F,
                                   3.7029283e-03F, 2.853659e-04F, 2.0889106e-06F);
  const Vec denominator = polynomial(square, 1.0e+00F, 5.00562e-01F, 1.13440365e-01F,
                                     1.4843064e-02F, 1.1507925e-03F, 3.8516802e-05F);
  return hn::IfThenElse(hn::Ge(square, splat(15)), hn::CopySignToAbs(splat(1), x),
                        hn::Div(hn::Mul(inner, numerator), denominator));
}

template <Fn F>
HWY_INLINE Vec apply(Vec a, Vec b) {
  const auto truth = [](auto mask) HWY_ATTR { return hn::IfThenElseZero(mask, splat(1)); };
  switch (F) {
    case Fn::neg: return hn::Neg(a);
    case Fn::abs: return hn::Abs(a);
    case Fn::sqrt: return hn::Sqrt(a);
    case Fn::exp: return exp(a);
    case Fn::log: return log(a);
    case Fn::tanh: return hn::IfThenElse(hn::IsNaN(a), a, hn::Tanh(tag, a));
    case Fn::sigmoid: return sigmoid(a);
    case Fn::erf: return erf(a);
    case Fn::gelu: {
      const Vec half = hn::Mul(a, splat(0.5F));
      return hn::MulAdd(half, erf(hn::Mul(a, splat(std::numbers::sqrt2_v<float> / 2))), half);
    }
    case Fn::floor: return hn::Floor(a);
    case Fn::ceil: return hn::Ceil(a);
    case Fn::round: return hn::Round(a);
    case Fn::add: return hn::Add(a, b);
    case Fn::sub: return hn::Sub(a, b);
    case Fn::mul: return hn::Mul(a, b);
    case Fn::div: return hn::Div(a, b);
    case Fn::maximum: return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(b)), b, a);
    case Fn::minimum: return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::IsNaN(b)), b, a);
    case Fn::equal: return truth(hn::Eq(a, b));
    case Fn::not_equal: return truth(hn::Not(hn::Eq(a, b)));
    case Fn::less: return truth(hn::Lt(a, b));
    case Fn::less_equal: return truth(hn::Le(a, b));
    case Fn::when: return hn::IfThenElse(hn::Eq(a, splat(0)), splat(-0.0F), b);
    case Fn::unless: return hn::IfThenElse(hn::Eq(a, splat(0)), b, splat(-0.0F));
    default: return a;
  }
}

HWY_INLINE Vec activate(const Activation& activation, Vec x) {
  switch (activation.kind) {
    case Activation::Kind::clamp:
      return clamp(x, splat(activation.lowest), splat(activation.highest));
    case Activation::Kind::gelu: return apply<Fn::gelu>(x, x);
    case Activation::Kind::silu: return hn::Mul(x, sigmoid(x));
    default: return x;
  }
}

/// The part of an epilogue that is cheap enough to unroll: all but `gelu` and `silu`.
HWY_INLINE Vec finish(const Epilogue& epilogue, Vec sum, std::int64_t column, std::int64_t position,
                      std::int64_t count) {
  const Vec bias = epilogue.bias != nullptr ? load(epilogue.bias + column, count) : splat(0);
  Vec result = hn::MulAdd(sum, splat(epilogue.scale), bias);
  if (epilogue.residual) {
    result = hn::Add(result, load(epilogue.residual.as<float>() + position, count));
  }
  const Activation& activation = epilogue.activation;
  return activation.kind == Activation::Kind::clamp ? activate(activation, result) : result;
}

/// The rest of an epilogue, on results that `finish` has just stored.
HWY_INLINE void finish_stored(const Epilogue& epilogue, float* results, std::int64_t size) {
  const Activation activation = epilogue.activation;
  if (activation.kind <= Activation::Kind::clamp) return;
  for_each_vector(size, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    store(activate(activation, load(results + index, count)), results + index, count);
  });
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
