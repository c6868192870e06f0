#include "backends/cpu/basic/convert.hpp"

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "core/scalar.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/basic/convert.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// A stored truth, to which any number but zero gives one.
struct Truth {
  std::uint8_t value;
};

template <class T>
using Lane = std::conditional_t<
    std::is_same_v<T, Float16>, hwy::float16_t,
    std::conditional_t<std::is_same_v<T, BFloat16>, hwy::bfloat16_t,
                       std::conditional_t<std::is_same_v<T, Truth>, std::uint8_t, T>>>;

template <class To, class From>
HWY_INLINE To convert_one(From x) {
  if constexpr (std::is_same_v<To, Truth>) {
    return {x != 0};
  } else {
    return convert<To>(x);
  }
}

/// Keeps the number of lanes.
template <class To, class V>
HWY_INLINE auto convert_vector(V x) {
  using From = hn::TFromV<V>;
  constexpr hn::DFromV<V> from;
  constexpr hn::Rebind<Lane<To>, decltype(from)> to;
  constexpr bool are_integers = std::is_integral_v<From> && std::is_integral_v<To>;
  constexpr bool is_mixed = std::is_integral_v<From> != std::is_integral_v<To>;
  if constexpr (std::is_same_v<To, Truth>) {
    constexpr hn::RebindToUnsigned<decltype(from)> bits;
    const auto is_zero = hn::RebindMask(bits, hn::Eq(x, hn::Zero(from)));
    return convert_vector<std::uint8_t>(hn::IfThenZeroElse(is_zero, hn::Set(bits, 1)));
  } else if constexpr (std::is_same_v<From, Lane<To>> ||
                       (are_integers && sizeof(To) == sizeof(From))) {
    return hn::BitCast(to, x);
  } else if constexpr (are_integers && sizeof(To) < sizeof(From)) {
    const auto bits = hn::BitCast(hn::RebindToUnsigned<decltype(from)>(), x);
    return hn::BitCast(to, hn::TruncateTo(hn::RebindToUnsigned<decltype(to)>(), bits));
  } else if constexpr (are_integers) {
    return hn::BitCast(to, hn::PromoteTo(hn::RebindToSigned<decltype(to)>(), x));
  } else if constexpr ((hwy::IsSpecialFloat<From>() && !std::is_same_v<To, float>) ||
                       (std::is_class_v<To> && !std::is_same_v<From, float>)) {
    return convert_vector<To>(convert_vector<float>(x));
  } else if constexpr (is_mixed && std::min(sizeof(To), sizeof(From)) < 4) {
    return convert_vector<To>(convert_vector<std::int32_t>(x));
  } else if constexpr (std::is_integral_v<To> && sizeof(To) == sizeof(From)) {
    return hn::ConvertInRangeTo(to, x);
  } else if constexpr (std::is_integral_v<To>) {
    return hn::DemoteInRangeTo(to, x);
  } else if constexpr (sizeof(To) == sizeof(From)) {
    return hn::ConvertTo(to, x);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return hn::PromoteTo(to, x);
  } else {
    return hn::DemoteTo(to, x);
  }
}

/// Highway's stand-in for float16 instructions knows neither infinity nor NaN.
constexpr bool has_float16 =
    HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX2 : HWY_TARGET == HWY_NEON_WITHOUT_AES;

/// Between floats and the integers that int32 does not hold, scalar instructions do better.
template <class A, class B>
constexpr bool converts_by_lanes =
    (std::is_same_v<A, Float16> && !has_float16) ||
    (std::is_integral_v<A> && (sizeof(A) == 8 || std::is_same_v<A, std::uint32_t>) &&
     !std::is_integral_v<B> && !std::is_same_v<B, Truth>);

/// Four vectors become one with fewer shuffles than each of them needs alone.
template <class From, class To>
HWY_INLINE void narrow_to_bytes(const From* from, To* to) {
  constexpr hn::ScalableTag<From> d;
  store_low_bytes(
      [&](int index) SYCLONE_INLINE_LAMBDA {
        const auto x = hn::LoadU(d, from + index);
        if constexpr (std::is_same_v<To, Truth>) {
          return hn::IfThenZeroElse(hn::RebindMask(int_tag, hn::Eq(x, hn::Zero(d))),
                                    hn::Set(int_tag, 1));
        } else {
          return hn::And(convert_vector<std::int32_t>(x), hn::Set(int_tag, 255));
        }
      },
      reinterpret_cast<std::uint8_t*>(to));
}

template <class From, class To>
void convert_run(const void* source, void* target, int size) {
  const auto* const from = static_cast<const From*>(source);
  auto* const to = static_cast<To*>(target);
  int index = 0;
  if constexpr (!converts_by_lanes<From, To> && !converts_by_lanes<To, From>) {
    constexpr std::size_t widest = std::max({sizeof(From), sizeof(To), sizeof(float)});
    constexpr int step = hn::MaxLanes(hn::ScalableTag<std::uint8_t>()) / widest;
    constexpr hn::CappedTag<Lane<From>, step> d;
    if constexpr (sizeof(From) == 4 && sizeof(To) == 1) {
      for (; index + 4 * step <= size; index += 4 * step) narrow_to_bytes(from + index, to + index);
    }
    const int end = size / step * step;
    HWY_UNROLL(2)
    for (; index < end; index += step) {
      const auto x =
          convert_vector<To>(hn::LoadU(d, reinterpret_cast<const Lane<From>*>(from + index)));
      hn::StoreU(x, hn::DFromV<decltype(x)>(), reinterpret_cast<Lane<To>*>(to + index));
    }
  }
  for (; index < size; ++index) to[index] = convert_one<To>(from[index]);
}

template <class T>
constexpr bool is_computed_in = std::is_floating_point_v<T> || std::is_same_v<T, std::uint8_t> ||
                                std::is_same_v<T, std::int32_t> || std::is_same_v<T, std::int64_t>;

Converter select_converter(DType from, DType to) {
  Converter found = nullptr;
  visit_storage<true>(from, [&]<class From>(From) {
    const auto select = [&]<class To>(To) {
      if constexpr (is_computed_in<From> || is_computed_in<To>) found = convert_run<From, To>;
    };
    to == DType::boolean ? select(Truth{}) : visit_storage<true>(to, select);
  });
  return found;
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(select_converter);

Converter find_converter(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(select_converter)(from, to);
}

}  // namespace syclone::cpu
#endif
