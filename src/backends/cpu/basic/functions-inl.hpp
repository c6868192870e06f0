// Vector forms of all element-wise functions. Included once per instruction set.
#if defined(SYCLONE_CPU_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SYCLONE_CPU_FUNCTIONS_INL
#undef SYCLONE_CPU_FUNCTIONS_INL
#else
#define SYCLONE_CPU_FUNCTIONS_INL
#endif

#include <array>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {

/// Gives the lanes outside `is_usual` to the scalar function. No lane's result depends on another.
template <class V, class Mask>
HWY_NOINLINE V mend(Fn fn, Mask is_usual, V result, V a, V b) {
  using T = hn::TFromV<V>;
  using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, T>;
  constexpr hn::DFromV<V> d;
  std::array<std::array<T, lanes_of<T>>, 4> stored;
  auto& [results, firsts, seconds, kept] = stored;
  store(result, results.data());
  store(a, firsts.data());
  store(b, seconds.data());
  store(hn::IfThenElseZero(is_usual, hn::Set(d, 1)), kept.data());
  for (int lane = 0; lane < lanes_of<T>; ++lane) {
    if (kept[lane] == 0)
      results[lane] = static_cast<T>(syclone::apply(fn, Wide{firsts[lane]}, Wide{seconds[lane]}));
  }
  return load(results.data());
}

template <Fn F, class V, class Mask>
HWY_INLINE V where_usual(Mask is_usual, V result, V a, V b) {
  return HWY_LIKELY(hn::AllTrue(hn::DFromV<V>(), is_usual)) ? result
                                                            : mend(F, is_usual, result, a, b);
}

/// Computes `function` of two floats in doubles.
template <class Function>
HWY_INLINE Vec in_double(Vec a, Vec b, const Function& function) {
  constexpr hn::ScalableTag<double> wide;
  constexpr hn::Half<Tag> half;
  const DoubleVec lower = function(hn::PromoteLowerTo(wide, a), hn::PromoteLowerTo(wide, b));
  const DoubleVec upper = function(hn::PromoteUpperTo(wide, a), hn::PromoteUpperTo(wide, b));
  return hn::Combine(tag, hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
}

template <Fn F, class V>
HWY_INLINE V of_small_angle(V x) {
  constexpr hn::DFromV<V> d;
  if constexpr (F == Fn::sin) return hn::Sin(d, x);
  if constexpr (F == Fn::cos) return hn::Cos(d, x);
  return hn::Div(hn::Sin(d, x), hn::Cos(d, x));
}

/// The phases of sound pass what floats can reduce.
template <Fn F, class V>
HWY_INLINE V of_angle(V x) {
  constexpr hn::DFromV<V> d;
  const auto is_small = hn::Lt(hn::Abs(x), hn::Set(d, 39000));
  const V result = of_small_angle<F>(x);
  if (HWY_LIKELY(hn::AllTrue(d, is_small))) return result;
  if constexpr (std::is_same_v<V, Vec>) {
    const V precise = in_double(
        x, x, [](DoubleVec angle, DoubleVec) HWY_ATTR { return of_small_angle<F>(angle); });
    return where_usual<F>(hn::Lt(hn::Abs(x), splat(0x1p24F)),
                          hn::IfThenElse(is_small, result, precise), x, x);
  } else {
    return mend(F, is_small, result, x, x);
  }
}

HWY_INLINE Vec power(Vec base, Vec exponent) {
  const Vec size = in_double(hn::Abs(base), exponent, [](DoubleVec x, DoubleVec y) HWY_ATTR {
    return exp(hn::Mul(y, log(x)));
  });
  const Vec halved = hn::Mul(exponent, splat(0.5F));
  const auto is_whole = hn::Eq(hn::Round(exponent), exponent);
  const auto is_odd = hn::AndNot(hn::Eq(hn::Round(halved), halved), is_whole);
  const auto is_usual = hn::And(hn::And(hn::IsFinite(exponent), hn::Ne(exponent, splat(0))),
                                hn::Or(is_whole, hn::Ge(base, splat(0))));
  return where_usual<Fn::pow>(is_usual, hn::IfThenElse(is_odd, hn::CopySignToAbs(size, base), size),
                              base, exponent);
}

/// Doubles hold the product of the divisor and a quotient of 24 bits exactly.
HWY_INLINE Vec remainder(Vec a, Vec b) {
  const Vec rest = in_double(a, b, [](DoubleVec x, DoubleVec y) HWY_ATTR {
    return hn::NegMulAdd(hn::Trunc(hn::Div(x, y)), y, x);
  });
  const auto is_usual =
      hn::And(hn::IsFinite(b), hn::Lt(hn::Abs(a), hn::Mul(hn::Abs(b), splat(0x1p24F))));
  return where_usual<Fn::fmod>(is_usual, hn::CopySign(rest, a), a, b);
}

/// Integers that fit in 32 bits are divided as doubles, whose quotients are near enough.
template <Fn F, class V>
HWY_INLINE V divide(V a, V b) {
  using T = hn::TFromV<V>;
  constexpr hn::DFromV<V> d;
  constexpr hn::ScalableTag<double> wide;
  constexpr hn::Rebind<std::int32_t, decltype(wide)> words;
  const auto quotients = [&](auto x, auto y) SYCLONE_INLINE_LAMBDA {
    return hn::DemoteInRangeTo(words, hn::Div(hn::PromoteTo(wide, x), hn::PromoteTo(wide, y)));
  };
  auto is_usual = hn::Gt(b, hn::Zero(d));
  V quotient;
  if constexpr (sizeof(T) == 4) {
    quotient = hn::Combine(d, quotients(hn::UpperHalf(words, a), hn::UpperHalf(words, b)),
                           quotients(hn::LowerHalf(words, a), hn::LowerHalf(words, b)));
  } else {
    const auto narrow = [&](V x) SYCLONE_INLINE_LAMBDA {
      constexpr hn::RebindToUnsigned<decltype(d)> bits;
      const auto low = hn::BitCast(
          words, hn::TruncateTo(hn::RebindToUnsigned<decltype(words)>(), hn::BitCast(bits, x)));
      is_usual = hn::And(is_usual, hn::Eq(hn::PromoteTo(d, low), x));
      return low;
    };
    quotient = hn::PromoteTo(d, quotients(narrow(a), narrow(b)));
  }
  V rest = hn::Sub(a, hn::Mul(quotient, b));
  if (F == Fn::mod) rest = hn::Add(rest, hn::IfThenElseZero(hn::Lt(rest, hn::Zero(d)), b));
  return where_usual<F>(is_usual, F == Fn::div ? quotient : rest, a, b);
}

/// As in the scalar `apply`, a function that is not defined for a type leaves it as it is.
template <class T>
constexpr Fn effect_on(Fn fn) {
  const bool is_for_floats =
      (Fn::sqrt <= fn && fn <= Fn::round) || (is_unary(fn) && !is_fusible(fn));
  const bool is_for_integers = fn == Fn::mod || fn >= Fn::bit_and;
  const bool is_foreign = std::is_integral_v<T> ? is_for_floats : is_for_integers;
  return is_foreign || fn == Fn::select ? Fn::identity : fn;
}

template <Fn F, class V>
HWY_INLINE V evaluate(V a, V b) {
  using T = hn::TFromV<V>;
  constexpr hn::DFromV<V> d;
  const auto by_lanes = [&]() SYCLONE_INLINE_LAMBDA { return mend(F, hn::MaskFalse(d), a, a, b); };
  if constexpr (std::is_integral_v<T>) {
    constexpr bool divides = F == Fn::div || F == Fn::mod || F == Fn::fmod;
    if constexpr (divides && std::is_signed_v<T>) return divide<F>(a, b);
    return divides || F == Fn::pow ? by_lanes() : apply<F>(a, b);
  } else if constexpr (F == Fn::pow || F == Fn::fmod) {
    if constexpr (std::is_same_v<T, float>) return F == Fn::pow ? power(a, b) : remainder(a, b);
    return by_lanes();
  } else {
    // Highway's functions hold for only a part of their domains.
    const auto below = [&](double limit, V result) SYCLONE_INLINE_LAMBDA {
      return where_usual<F>(hn::Lt(hn::Abs(a), hn::Set(d, limit)), result, a, a);
    };
    const auto from = [&](auto is_above, V result) SYCLONE_INLINE_LAMBDA {
      return where_usual<F>(hn::And(is_above, hn::Lt(a, hn::Set(d, 0x1p100))), result, a, a);
    };
    constexpr double before_overflow = 80;
    if constexpr (F == Fn::sin || F == Fn::cos || F == Fn::tan) return of_angle<F>(a);
    if constexpr (F == Fn::asin) return below(1, hn::Asin(d, a));
    if constexpr (F == Fn::acos) return below(1, hn::Acos(d, a));
    if constexpr (F == Fn::atan) return below(0x1p100, hn::Atan(d, a));
    if constexpr (F == Fn::asinh) return below(0x1p100, hn::Asinh(d, a));
    if constexpr (F == Fn::atanh) return below(1, hn::Atanh(d, a));
    if constexpr (F == Fn::sinh) return below(before_overflow, hn::Sinh(d, a));
    if constexpr (F == Fn::expm1) return below(before_overflow, hn::Expm1(d, a));
    if constexpr (F == Fn::acosh) return from(hn::Gt(a, hn::Set(d, 1)), hn::Acosh(d, a));
    if constexpr (F == Fn::log1p) return from(hn::Gt(a, hn::Set(d, -1)), hn::Log1p(d, a));
    if constexpr (F == Fn::cosh) {
      const V rising = exp(hn::Abs(a));
      return below(before_overflow,
                   hn::MulAdd(rising, hn::Set(d, 0.5), hn::Div(hn::Set(d, 0.5), rising)));
    }
    return apply<F>(a, b);
  }
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
