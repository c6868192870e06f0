// Vector forms of the fusible functions. Included once per instruction set.
#if defined(SYCLONE_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SYCLONE_CPU_MATH_INL
#undef SYCLONE_CPU_MATH_INL
#else
#define SYCLONE_CPU_MATH_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "ops/kernels/epilogue.hpp"
#include "ops/kernels/function.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;
using DoubleVec = hn::Vec<hn::ScalableTag<double>>;

// Only instruction sets of a fixed width are compiled, so vectors can be held in arrays.
inline constexpr Tag tag;
inline constexpr hn::RebindToSigned<Tag> int_tag;
template <class T>
inline constexpr int lanes_of = hn::MaxLanes(hn::ScalableTag<T>());
inline constexpr int lanes = lanes_of<float>;
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec splat(float value) { return hn::Set(tag, value); }
HWY_INLINE auto to_bits(Vec value) { return hn::BitCast(int_tag, value); }
HWY_INLINE Vec from_bits(decltype(to_bits(Vec())) bits) { return hn::BitCast(tag, bits); }

#define SYCLONE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

/// Hides where a pointer came from. GCC would compute all of a tile's addresses ahead, and spill
/// them.
template <class T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// Asks for `size` elements to be brought into the L1 cache.
template <class T>
HWY_INLINE void prefetch(const T* from, std::int64_t size) {
  constexpr int line = 64 / sizeof(T);
  HWY_UNROLL(4)
  for (int index = 0; index < size; index += line) __builtin_prefetch(from + index);
}

/// Loads `count` elements, or a whole vector if there are more; the other lanes hold `filler`.
template <class T>
HWY_INLINE auto load(const T* from, std::int64_t count = lanes_of<T>,
                     std::type_identity_t<T> filler = 0) {
  constexpr hn::ScalableTag<T> d;
  return HWY_LIKELY(count >= lanes_of<T>) ? hn::LoadU(d, from)
                                          : hn::LoadNOr(hn::Set(d, filler), d, from, count);
}

template <class T>
HWY_INLINE void store(hn::Vec<hn::ScalableTag<T>> value, T* to, std::int64_t count = lanes_of<T>) {
  constexpr hn::ScalableTag<T> d;
  if (HWY_LIKELY(count >= lanes_of<T>)) {
    hn::StoreU(value, d, to);
  } else {
    hn::StoreN(value, d, to, count);
  }
}

/// Calls `body(index, count)` for each vector of `size` elements. The loop over whole vectors is
/// separate, so that it holds no test for the tail.
template <class T = float, class Body>
HWY_INLINE void for_each_vector(std::int64_t size, const Body& body) {
  std::int64_t index = 0;
  for (; index + lanes_of<T> <= size; index += lanes_of<T>) body(index, lanes_of<T>);
  if (index < size) body(index, size - index);
}

/// Stores the low bytes of the integers `vector(0)`, `vector(lanes)` and the next two, which must
/// lie in the range of int16.
template <class Vector>
HWY_INLINE void store_low_bytes(const Vector& vector, std::uint8_t* to) {
  const hn::Repartition<std::int16_t, Tag> halves;
  const hn::Repartition<std::uint8_t, Tag> bytes;
  const auto pair = [&](int index) SYCLONE_INLINE_LAMBDA {
    return hn::And(hn::OrderedDemote2To(halves, vector(index), vector(index + lanes)),
                   hn::Set(halves, 255));
  };
  hn::StoreU(hn::OrderedDemote2To(bytes, pair(0), pair(2 * lanes)), bytes, to);
}

/// Reads four floats from each of `lanes` rows, and writes them as four vectors.
HWY_INLINE void transpose_four(const float* from, std::int64_t from_stride, float* to,
                               std::int64_t to_stride) {
  // Loads do the work between 128-bit blocks, and shuffles the work within them.
  const auto gather = [&]<class Half>(const auto& self, Half half,
                                      const float* row) SYCLONE_INLINE_LAMBDA {
    if constexpr (hn::MaxLanes(Half()) == 4) {
      return hn::LoadU(half, row);
    } else {
      const hn::Half<Half> part;
      return hn::Combine(half, self(self, part, row + hn::MaxLanes(part) * from_stride),
                         self(self, part, row));
    }
  };
  const Vec a = gather(gather, tag, from);
  const Vec b = gather(gather, tag, from + from_stride);
  const Vec c = gather(gather, tag, from + 2 * from_stride);
  const Vec d = gather(gather, tag, from + 3 * from_stride);
  const std::array low{hn::InterleaveLower(tag, a, c), hn::InterleaveLower(tag, b, d)};
  const std::array high{hn::InterleaveUpper(tag, a, c), hn::InterleaveUpper(tag, b, d)};
  store(hn::InterleaveLower(tag, low[0], low[1]), to);
  store(hn::InterleaveUpper(tag, low[0], low[1]), to + to_stride);
  store(hn::InterleaveLower(tag, high[0], high[1]), to + 2 * to_stride);
  store(hn::InterleaveUpper(tag, high[0], high[1]), to + 3 * to_stride);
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

/// Keeps NaN, which `hn::Min` and `hn::Max` do only on x86 and for their second operand.
template <class V>
HWY_INLINE V clamp(V x, V lowest, V highest) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return hn::Min(highest, hn::Max(lowest, x));
#else
  const V raised = hn::IfThenElse(hn::Lt(x, lowest), lowest, x);
  return hn::IfThenElse(hn::Lt(highest, raised), highest, raised);
#endif
}

/// Every other term of exp's series, from the power `First` up to `Last`, over x^First.
template <int First, int Last, class V>
HWY_INLINE V exp_terms(V square) {
  constexpr double coefficient = [] {
    double factorial = 1;
    for (int factor = 2; factor <= First; ++factor) factorial *= factor;
    return 1 / factorial;
  }();
  const V term = hn::Set(hn::DFromV<V>(), coefficient);
  if constexpr (First + 2 > Last) {
    return term;
  } else {
    return hn::MulAdd(exp_terms<First + 2, Last>(square), square, term);
  }
}

/// 2^n exp(x - n ln 2), for the nearest n.
template <class V>
HWY_INLINE V exp(V x) {
  using Limits = std::numeric_limits<hn::TFromV<V>>;
  constexpr hn::DFromV<V> d;
  constexpr bool is_float = std::is_same_v<V, Vec>;
  constexpr int fraction = Limits::digits - 1;
  constexpr int degree = is_float ? 7 : 13;
  // This has so few digits that its multiples are exact.
  constexpr double short_ln2 = is_float ? 0x1.62E4p-1 : 0x1.62E42FEEp-1;
  constexpr double rest_of_ln2 = is_float ? std::numbers::ln2 - short_ln2 : 0x1.A39EF35793C76p-33;
  // Adding this leaves n and twice the exponent's bias in the low bits.
  const V shifter =
      hn::Set(d, (std::int64_t{3} << (fraction - 1)) + 2 * (Limits::max_exponent - 1));
  x = clamp(x, hn::Set(d, is_float ? -110 : -750), hn::Set(d, is_float ? 90 : 710));
  const V shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e), shifter);
  const V n = hn::Sub(shifted, shifter);
  const V rest =
      hn::NegMulAdd(n, hn::Set(d, rest_of_ln2), hn::NegMulAdd(n, hn::Set(d, short_ln2), x));
  const V square = hn::Mul(rest, rest);
  const V higher = hn::MulAdd(exp_terms<3, degree>(square), rest, exp_terms<2, degree>(square));
  const V series = hn::Add(hn::MulAdd(higher, square, rest), hn::Set(d, 1));
  // 2^n comes in two halves, as it may be out of range itself.
  const auto both = hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), shifted);
  const auto half = hn::ShiftRight<1>(both);
  return hn::Mul(hn::Mul(series, hn::BitCast(d, hn::ShiftLeft<fraction>(half))),
                 hn::BitCast(d, hn::ShiftLeft<fraction>(hn::Sub(both, half))));
}

/// Results below 2^-126 become zero, and the relative error grows with the argument's size as its
/// own rounding error does.
HWY_INLINE Vec quick_exp(Vec x) {
  // Adding this leaves the biased exponent of the nearest power of two in the low bits.
  const Vec shifter = splat(0x1.8p23F + 127);
  const Vec log2e = splat(std::numbers::log2e_v<float>);
  x = clamp(x, splat(-88), splat(89));
  const Vec shifted = hn::MulAdd(x, log2e, shifter);
  const Vec rest = hn::MulSub(x, log2e, hn::Sub(shifted, shifter));
  return hn::Mul(polynomial(rest, 1.0F, 6.9314700e-01F, 2.4022242e-01F, 5.5507338e-02F,
                            9.6715129e-03F, 1.3264727e-03F),
                 from_bits(hn::ShiftLeft<23>(to_bits(shifted))));
}

/// Highway's holds for positive, finite numbers alone.
template <class V>
HWY_INLINE V log(V x) {
  constexpr hn::DFromV<V> d;
  const V special = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -infinity), hn::NaN(d));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), hn::IfThenElse(hn::IsInf(x), x, hn::Log(d, x)),
                        special);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V one = hn::Set(hn::DFromV<V>(), 1);
  if constexpr (std::is_same_v<V, Vec> && HWY_NATIVE_FMA)
    return hn::Div(one, hn::Add(one, quick_exp(hn::Neg(x))));
  return hn::Div(one, hn::Add(one, exp(hn::Neg(x))));
}

/// x P(x^2) / Q(x^2), a minimax fit of the relative error up to where tanh rounds to one.
template <class V>
HWY_INLINE V tanh(V x) {
  if constexpr (std::is_same_v<V, Vec>) {
    const Vec inner = clamp(x, splat(-10), splat(10));
    const Vec square = hn::Mul(inner, inner);
    const Vec numerator = polynomial(square, 1.0F, 1.33826852e-01F, 3.49745550e-03F,
                                     2.06357872e-05F, 1.33842404e-08F);
    const Vec denominator = polynomial(square, 1.0F, 4.67160076e-01F, 2.58843526e-02F,
                                       3.28851398e-04F, 7.79022855e-07F);
    // Past 9, the fit passes one.
    return clamp(hn::Div(hn::Mul(inner, numerator), denominator), splat(-1), splat(1));
  } else {
    return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(hn::DFromV<V>(), x));
  }
}

/// The same for erf.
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

/// `erf`, `gelu` or `gelu_tanh`.
template <Fn F>
HWY_INLINE Vec apply_fitted(Vec a) {
  if (F == Fn::erf) return erf(a);
  if (F == Fn::gelu) {
    const Vec half = hn::Mul(a, splat(0.5F));
    return hn::MulAdd(half, erf(hn::Mul(a, splat(std::numbers::sqrt2_v<float> / 2))), half);
  }
  return hn::Mul(
      a, sigmoid(hn::Mul(a, polynomial(hn::Mul(a, a), gelu_slope, gelu_slope * gelu_cubic))));
}

/// The fits are too coarse for doubles.
template <Fn F>
HWY_INLINE DoubleVec apply_fitted(DoubleVec a) {
  std::array<double, lanes_of<double>> values;
  store(a, values.data());
  for (double& value : values) value = apply_fusible(F, value, value);
  return load(values.data());
}

/// Integers wrap. Division is not among these.
template <Fn F, class V>
  requires std::is_integral_v<hn::TFromV<V>>
HWY_INLINE V apply(V a, V b) {
  constexpr hn::DFromV<V> d;
  const V zero = hn::Zero(d);
  const auto truth = [&](auto mask) HWY_ATTR { return hn::IfThenElseZero(mask, hn::Set(d, 1)); };
  if constexpr (F == Fn::shift_left || F == Fn::shift_right) {
    constexpr hn::RebindToUnsigned<decltype(d)> bits;
    const auto x = hn::BitCast(bits, a);
    const auto count = hn::BitCast(bits, b);
    const auto is_within = hn::Lt(count, hn::Set(bits, 8 * sizeof(hn::TFromV<V>)));
    const auto safe = hn::IfThenElseZero(is_within, count);
    return hn::BitCast(d, hn::IfThenElseZero(is_within, F == Fn::shift_left ? hn::Shl(x, safe)
                                                                            : hn::Shr(x, safe)));
  }
  switch (F) {
    case Fn::neg: return hn::Sub(zero, a);
    case Fn::abs: return hn::IfThenElse(hn::Lt(a, zero), hn::Sub(zero, a), a);
    case Fn::add: return hn::Add(a, b);
    case Fn::sub: return hn::Sub(a, b);
    case Fn::mul: return hn::Mul(a, b);
    case Fn::maximum: return hn::Max(a, b);
    case Fn::minimum: return hn::Min(a, b);
    case Fn::equal: return truth(hn::Eq(a, b));
    case Fn::not_equal: return truth(hn::Ne(a, b));
    case Fn::less: return truth(hn::Lt(a, b));
    case Fn::less_equal: return truth(hn::Le(a, b));
    case Fn::when: return hn::IfThenZeroElse(hn::Eq(a, zero), b);
    case Fn::unless: return hn::IfThenElseZero(hn::Eq(a, zero), b);
    case Fn::bit_and: return hn::And(a, b);
    case Fn::bit_or: return hn::Or(a, b);
    case Fn::bit_xor: return hn::Xor(a, b);
    default: return a;
  }
}

template <Fn F, class V>
HWY_INLINE V apply(V a, V b) {
  constexpr hn::DFromV<V> d;
  const V zero = hn::Zero(d);
  const auto truth = [&](auto mask) HWY_ATTR { return hn::IfThenElseZero(mask, hn::Set(d, 1)); };
  if constexpr (F == Fn::erf || F == Fn::gelu || F == Fn::gelu_tanh) return apply_fitted<F>(a);
  switch (F) {
    case Fn::neg: return hn::Neg(a);
    case Fn::abs: return hn::Abs(a);
    case Fn::sqrt: return hn::Sqrt(a);
    case Fn::exp: return exp(a);
    case Fn::log: return log(a);
    case Fn::tanh: return tanh(a);
    case Fn::sigmoid: return sigmoid(a);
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
    case Fn::when: return hn::IfThenElse(hn::Eq(a, zero), hn::Neg(zero), b);
    case Fn::unless: return hn::IfThenElse(hn::Eq(a, zero), b, hn::Neg(zero));
    default: return a;
  }
}

/// Folds the halves of a vector until one lane is left.
template <Fn F, class V>
HWY_INLINE auto fold_lanes(V x) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) == 1) {
    return hn::GetLane(x);
  } else {
    constexpr hn::Half<hn::DFromV<V>> half;
    return fold_lanes<F>(apply<F>(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

HWY_INLINE Vec activate(const Activation& activation, Vec x) {
  switch (activation.kind) {
    case Activation::Kind::clamp:
      return clamp(x, splat(activation.lowest), splat(activation.highest));
    case Activation::Kind::leaky_relu:
      return hn::IfThenElse(hn::Gt(x, splat(0)), x, hn::Mul(x, splat(activation.slope)));
    case Activation::Kind::hard_swish:
      return hn::Mul(x, clamp(hn::MulAdd(x, splat(1.0F / 6), splat(0.5F)), splat(0), splat(1)));
    case Activation::Kind::sigmoid: return sigmoid(x);
    case Activation::Kind::gelu: return apply<Fn::gelu>(x, x);
    case Activation::Kind::gelu_tanh: return apply<Fn::gelu_tanh>(x, x);
    case Activation::Kind::silu: return hn::Mul(x, sigmoid(x));
    default: return x;
  }
}

/// A block of results that stays in registers.
template <int Rows, int Vectors>
struct Registers {
  /// Calls `body(value, row, column)` for each register.
  template <class Body>
  HWY_INLINE void for_each(const Body& body) {
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) {
      HWY_UNROLL(4)
      for (int vector = 0; vector < Vectors; ++vector)
        body(values[row][vector], row, vector * lanes);
    }
  }

  /// Calls `body(value, address)` for each register and its place in a matrix.
  template <class T, class Body>
  HWY_INLINE void for_each_at(T* first, std::int64_t row_stride, const Body& body) {
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) {
      if (row > 0) first = opaque(first + row_stride);
      HWY_UNROLL(4)
      for (int vector = 0; vector < Vectors; ++vector)
        body(values[row][vector], first + vector * lanes);
    }
  }

  HWY_INLINE void fill(float value) {
    for_each([&](Vec& x, int, int) SYCLONE_INLINE_LAMBDA { x = splat(value); });
  }

  HWY_INLINE void scale(float factor) {
    for_each([&](Vec& x, int, int) SYCLONE_INLINE_LAMBDA { x = hn::Mul(x, splat(factor)); });
  }

  HWY_INLINE void add_row(const float* from, int count) {
    for_each([&](Vec& x, int, int column)
                 SYCLONE_INLINE_LAMBDA { x = hn::Add(x, load(from + column, count)); });
  }

  HWY_INLINE void add(const float* matrix, std::int64_t row_stride, int count) {
    for_each_at(matrix, row_stride, [&](Vec& x, const float* from) SYCLONE_INLINE_LAMBDA {
      x = hn::Add(x, load(from, count));
    });
  }

  HWY_INLINE void clamp(float lowest, float highest) {
    for_each([&](Vec& x, int, int) SYCLONE_INLINE_LAMBDA {
      x = HWY_NAMESPACE::clamp(x, splat(lowest), splat(highest));
    });
  }

  /// The part of an epilogue that is cheap enough to unroll: of the activations, only a clamp.
  /// Each vector has `count` lanes that lie inside the result.
  HWY_INLINE void finish(const Epilogue& epilogue, std::int64_t first_column, std::int64_t position,
                         std::int64_t row_stride, int count = lanes) {
    if (HWY_UNLIKELY(epilogue.scale != 1)) scale(epilogue.scale);
    if (epilogue.bias != nullptr) add_row(epilogue.bias + first_column, count);
    if (epilogue.residual) add(epilogue.residual.as<float>() + position, row_stride, count);
    if (epilogue.activation.kind == Activation::Kind::clamp)
      clamp(epilogue.activation.lowest, epilogue.activation.highest);
  }

  HWY_INLINE void store_to(float* matrix, std::int64_t row_stride, int count = lanes) {
    for_each_at(matrix, row_stride,
                [&](Vec& x, float* to) SYCLONE_INLINE_LAMBDA { store(x, to, count); });
  }

  std::array<std::array<Vec, Vectors>, Rows> values;
};

/// sum += a * b, in the sum's own register. Left alone, GCC shuffles and spills a full block.
HWY_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#if HWY_COMPILER_GCC_ACTUAL && HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

HWY_INLINE void accumulate(DoubleVec& sum, DoubleVec a, DoubleVec b) {
#if HWY_COMPILER_GCC_ACTUAL && HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vfmadd231pd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

struct Matrix {
  const float* data;
  std::int64_t row_stride;
};

/// c[i][j] = a[i] . b[j], for `Rows` rows of a and `count` of b, which is read in four long runs.
template <int Rows>
HWY_INLINE void dot_rows(Matrix a, Matrix b, int count, std::int64_t size, float* c,
                         std::int64_t c_stride) {
  const int gap = count / 4;
  const auto dot = [&]<int Runs>(Registers<Rows, Runs> sums,
                                 std::int64_t first) SYCLONE_INLINE_LAMBDA {
    sums.fill(0);
    for_each_vector(size, [&](std::int64_t index, std::int64_t filled) SYCLONE_INLINE_LAMBDA {
      sums.for_each([&](Vec& sum, int row, int lane) SYCLONE_INLINE_LAMBDA {
        sum = hn::MulAdd(load(a.data + row * a.row_stride + index, filled),
                         load(b.data + (first + lane / lanes * gap) * b.row_stride + index, filled),
                         sum);
      });
    });
    sums.for_each([&](Vec& sum, int row, int lane) SYCLONE_INLINE_LAMBDA {
      c[row * c_stride + first + lane / lanes * gap] = hn::ReduceSum(tag, sum);
    });
  };
  for (int row = 0; row < gap; ++row) dot(Registers<Rows, 4>{}, row);
  for (int row = 4 * gap; row < count; ++row) dot(Registers<Rows, 1>{}, row);
}

inline void rms_norm_row(const float* x, const float* scale, int size, float epsilon, float* y) {
  Vec squares = splat(0);
  for_each_vector(size, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    const Vec value = load(x + index, count);
    squares = hn::MulAdd(value, value, squares);
  });
  const Vec factor =
      splat(1 / std::sqrt(hn::ReduceSum(tag, squares) / static_cast<float>(size) + epsilon));
  for_each_vector(size, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    store(hn::Mul(hn::Mul(load(x + index, count), factor), load(scale + index, count)), y + index,
          count);
  });
}

/// The rest of an epilogue, on results that `Registers` has just finished and stored.
HWY_INLINE void finish_stored(const Epilogue& epilogue, float* results, std::int64_t size) {
  const auto finish = [&](Activation::Kind kind) SYCLONE_INLINE_LAMBDA {
    const Activation activation{.kind = kind, .slope = epilogue.activation.slope};
    for_each_vector(size, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      store(activate(activation, load(results + index, count)), results + index, count);
    });
  };
  switch (epilogue.activation.kind) {
    case Activation::Kind::leaky_relu: return finish(Activation::Kind::leaky_relu);
    case Activation::Kind::hard_swish: return finish(Activation::Kind::hard_swish);
    case Activation::Kind::sigmoid: return finish(Activation::Kind::sigmoid);
    case Activation::Kind::gelu: return finish(Activation::Kind::gelu);
    case Activation::Kind::gelu_tanh: return finish(Activation::Kind::gelu_tanh);
    case Activation::Kind::silu: return finish(Activation::Kind::silu);
    default: return;
  }
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
