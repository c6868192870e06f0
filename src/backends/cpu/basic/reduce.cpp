// Reductions, softmax and layer normalisation, and their gradients.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "ops/kernels/pivot.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/basic/reduce.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// Folds `term(step, part)` over the steps, for each of some independent parts. Working block by
/// block keeps the rounding error of a long sum small.
template <Fn F, int Parts, class Term>
HWY_INLINE Registers<Parts, 1> fold_vectors(std::int64_t length, const Term& term) {
  constexpr std::int64_t block = 256;
  Registers<Parts, 1> totals;
  totals.fill(neutral_element<float>(F));
  for (std::int64_t start = 0; start < length; start += block) {
    Registers<Parts, 1> folded;
    folded.fill(F == Fn::add ? -0.0F : neutral_element<float>(F));
    for (auto step = start; step < std::min(start + block, length); ++step)
      folded.for_each([&](Vec& x, int part, int)
                          SYCLONE_INLINE_LAMBDA { x = apply<F>(x, term(step, part)); });
    totals.for_each([&](Vec& x, int part, int)
                        SYCLONE_INLINE_LAMBDA { x = apply<F>(x, folded.values[part][0]); });
  }
  return totals;
}

/// Folds `term(index, count)` over the vectors of a row, and then over the lanes.
template <Fn F, class Term>
HWY_INLINE float fold_row(std::int64_t size, const Term& term) {
  constexpr std::int64_t group = 4 * lanes;
  const auto quarters =
      fold_vectors<F, 4>(size / group, [&](std::int64_t step, int part) SYCLONE_INLINE_LAMBDA {
        return term(step * group + part * lanes, lanes);
      }).values;
  Vec total =
      apply<F>(apply<F>(quarters[0][0], quarters[1][0]), apply<F>(quarters[2][0], quarters[3][0]));
  for (std::int64_t index = size / group * group; index < size; index += lanes)
    total = hn::IfThenElse(hn::FirstN(tag, size - index),
                           apply<F>(total, term(index, size - index)), total);
  return fold_lanes<F>(total);
}

template <Fn F>
HWY_INLINE float fold_row(const float* row, std::int64_t size) {
  return fold_row<F>(size, [&](std::int64_t index, std::int64_t count)
                               HWY_ATTR { return load(row + index, count); });
}

template <Fn F>
void reduce_item(const ReduceProblem& p, std::int64_t item) {
  const float divisor = p.mean ? static_cast<float>(p.length) : 1;
  const std::int64_t strips = ceil_div(p.inner, Reduce::strip);
  const std::int64_t first = item % strips * Reduce::strip;
  const float* input = p.input.as<float>() + item / strips * p.length * p.inner + first;
  float* output = p.output.as<float>() + item / strips * p.inner + first;
  const std::int64_t columns = std::min<std::int64_t>(Reduce::strip, p.inner - first);
  const auto fold = [&]<int Parts>(std::integral_constant<int, Parts>, std::int64_t index,
                                   std::int64_t count) SYCLONE_INLINE_LAMBDA {
    fold_vectors<F, Parts>(p.length, [&](std::int64_t step, int part) SYCLONE_INLINE_LAMBDA {
      return load(input + step * p.inner + index + part * lanes, count);
    }).for_each([&](Vec& total, int part, int) SYCLONE_INLINE_LAMBDA {
      store(hn::Div(total, splat(divisor)), output + index + part * lanes, count);
    });
  };
  std::int64_t index = 0;
  for (; index + 4 * lanes <= columns; index += 4 * lanes)
    fold(std::integral_constant<int, 4>(), index, lanes);
  for (; index < columns; index += lanes)
    fold(std::integral_constant<int, 1>(), index, columns - index);
}

template <Fn F>
void reduce_items(const Reduce& reduce, std::int64_t task) {
  const ReduceProblem p = reduce.problem;
  const float divisor = p.mean ? static_cast<float>(p.length) : 1;
  const std::int64_t end = reduce.chunks.end(task);
  std::int64_t item = reduce.chunks.begin(task);
  const auto reduce_rows = [&](const auto& fold) SYCLONE_INLINE_LAMBDA {
    for (; item < end; ++item)
      p.output.as<float>()[item] = fold(p.input.as<float>() + item * p.length) / divisor;
  };
  if (p.inner != 1) {
    for (; item < end; ++item) reduce_item<F>(p, item);
  } else if (p.length <= lanes) {
    reduce_rows([&](const float* row) SYCLONE_INLINE_LAMBDA {
      return fold_lanes<F>(load(row, p.length, neutral_element<float>(F)));
    });
  } else {
    reduce_rows([&](const float* row) SYCLONE_INLINE_LAMBDA { return fold_row<F>(row, p.length); });
  }
}

void run_reduce(const Reduce& reduce, std::int64_t task) {
  switch (reduce.problem.fn) {
    case Fn::add: return reduce_items<Fn::add>(reduce, task);
    case Fn::mul: return reduce_items<Fn::mul>(reduce, task);
    case Fn::maximum: return reduce_items<Fn::maximum>(reduce, task);
    default: return reduce_items<Fn::minimum>(reduce, task);
  }
}

void softmax_row(const NormalizeProblem& p, const float* x, float* y) {
  const Vec top = splat(fold_row<Fn::maximum>(x, p.columns));
  const float sum =
      fold_row<Fn::add>(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
        const Vec power = quick_exp(hn::Sub(load(x + index, count, -infinity), top));
        store(power, y + index, count);
        return power;
      });
  const bool logarithm = p.kind == NormalizeProblem::Kind::log_softmax;
  const Vec factor = splat(logarithm ? std::log(sum) : 1 / sum);
  for_each_vector(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    store(logarithm ? hn::Sub(hn::Sub(load(x + index, count), top), factor)
                    : hn::Mul(load(y + index, count), factor),
          y + index, count);
  });
}

/// Gives a row a mean of zero and a variance of one. The mean is the pivot plus the offset.
struct Standardizer {
  HWY_INLINE Standardizer(const NormalizeProblem& p, const float* x) : row(x) {
    const auto size = static_cast<float>(p.columns);
    const auto centred = [&](std::int64_t index, std::int64_t count)
                             SYCLONE_INLINE_LAMBDA { return centre(index, count); };
    const float mean = fold_row<Fn::add>(x, p.columns) / size;
    const bool pivots = !is_poor_pivot(x[0], mean);
    pivot = splat(pivots ? x[0] : mean);
    offset = splat(0);
    if (pivots) offset = splat(fold_row<Fn::add>(p.columns, centred) / size);
    const float squares =
        fold_row<Fn::add>(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
          const Vec difference = centred(index, count);
          return difference * difference;
        });
    factor = splat(1 / std::sqrt(squares / size + p.epsilon));
  }

  [[nodiscard]] HWY_INLINE Vec centre(std::int64_t index, std::int64_t count) const {
    return load(row + index, count) - pivot - offset;
  }
  HWY_INLINE Vec operator()(std::int64_t index, std::int64_t count) const {
    return centre(index, count) * factor;
  }

  Vec pivot;
  Vec offset;
  Vec factor;
  const float* row;
};

/// Without a scale, there is no bias either.
void layer_norm_row(const NormalizeProblem& p, const float* x, float* y) {
  const Standardizer normal(p, x);
  for_each_vector(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    const Vec plain = normal(index, count);
    store(p.scale == nullptr
              ? plain
              : hn::MulAdd(plain, load(p.scale + index, count), load(p.bias + index, count)),
          y + index, count);
  });
}

void run_normalize(const Normalize& normalize, std::int64_t task) {
  const NormalizeProblem& p = normalize.problem;
  const auto run_row = p.kind == NormalizeProblem::Kind::layer_norm ? layer_norm_row : softmax_row;
  for (auto row = normalize.chunks.begin(task); row < normalize.chunks.end(task); ++row) {
    run_row(p, p.input.as<float>() + row * p.columns, p.output.as<float>() + row * p.columns);
  }
}

void run_rms_norm(const RmsNorm& kernel, std::int64_t task) {
  const RmsNormProblem& p = kernel.problem;
  for (std::int64_t row = kernel.chunks.begin(task); row < kernel.chunks.end(task); ++row) {
    float* const y = p.output.as<float>() + row * p.columns;
    rms_norm_row(p.input.as<float>() + row * p.columns, p.scale, p.columns, p.epsilon, y);
    if (!p.residual) continue;
    const float* const residual = p.residual.as<float>() + row * p.columns;
    for_each_vector(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
      store(hn::Add(load(y + index, count), load(residual + index, count)), y + index, count);
    });
  }
}

void softmax_gradient_row(const NormalizeProblem& p, const float* y, const float* seed, float* to) {
  const bool logarithm = p.kind == NormalizeProblem::Kind::log_softmax;
  const Vec sum =
      splat(fold_row<Fn::add>(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
        const Vec g = load(seed + index, count);
        return logarithm ? g : hn::Mul(g, load(y + index, count));
      }));
  for_each_vector(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    const Vec g = load(seed + index, count);
    const Vec result = load(y + index, count);
    store(logarithm ? hn::NegMulAdd(quick_exp(result), sum, g) : (g - sum) * result, to + index,
          count);
  });
}

void layer_norm_gradient_row(const NormalizeProblem& p, const float* x, const float* seed,
                             float* to) {
  const Standardizer normal(p, x);
  const auto scaled = [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    return hn::Mul(load(seed + index, count), load(p.scale + index, count));
  };
  const auto size = static_cast<float>(p.columns);
  const Vec shift = splat(fold_row<Fn::add>(p.columns, scaled) / size);
  const Vec stretch = splat(fold_row<Fn::add>(p.columns,
                                              [&](std::int64_t index, std::int64_t count) HWY_ATTR {
                                                return scaled(index, count) * normal(index, count);
                                              }) /
                            size);
  for_each_vector(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    store(
        hn::NegMulAdd(normal(index, count), stretch, scaled(index, count) - shift) * normal.factor,
        to + index, count);
  });
}

void run_normalize_gradient(const NormalizeGradient& kernel, std::int64_t task) {
  const NormalizeProblem& p = kernel.problem.forward;
  const auto run_row =
      p.kind == NormalizeProblem::Kind::layer_norm ? layer_norm_gradient_row : softmax_gradient_row;
  for (auto row = kernel.chunks.begin(task); row < kernel.chunks.end(task); ++row) {
    const std::int64_t start = row * p.columns;
    run_row(p, p.input.as<float>() + start, kernel.problem.seed.as<float>() + start,
            p.output.as<float>() + start);
  }
}

/// The sums stay in the L1 cache, so that the rows are read in order.
template <bool IsMoments, bool HasFactors>
void sum_part(const PartialSumProblem& p, std::int64_t item) {
  const std::int64_t inner = p.inner;
  const std::int64_t origin = item / p.parts() * p.length * inner;
  const std::int64_t first = item % p.parts() * p.part_rows;
  const float* const x = p.input.as<float>();
  const float* const factors = p.factors.as<float>();
  float* const sums = p.partial + item * p.sums() * inner;
  std::fill_n(sums, p.sums() * inner, 0.0F);
  const Vec scale = splat(p.scale);
  const auto places = pivot_rows(p.length);
  const auto find_pivot = [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    const Vec a = load(x + origin + places[0] * inner + index, count);
    const Vec b = load(x + origin + places[1] * inner + index, count);
    const Vec c = load(x + origin + places[2] * inner + index, count);
    return hn::Max(hn::Min(a, b), hn::Min(hn::Max(a, b), c));
  };
  const auto add_rows = [&](std::int64_t row, auto rows) SYCLONE_INLINE_LAMBDA {
    for_each_vector(inner, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      const Vec pivot = IsMoments ? find_pivot(index, count) : splat(0);
      Vec sum = splat(0);
      Vec products = splat(0);
      HWY_UNROLL(4)
      for (int offset = 0; offset < decltype(rows)::value; ++offset) {
        const std::int64_t at = origin + (row + offset) * inner + index;
        const Vec term = IsMoments ? load(x + at, count) - pivot : load(x + at, count);
        const Vec factor = HasFactors ? load(factors + at, count) : term;
        sum += HasFactors && !IsMoments ? term * factor : factor;
        products = hn::MulAdd(term, factor, products);
      }
      store(hn::MulAdd(sum, scale, load(sums + index, count)), sums + index, count);
      float* const second = sums + inner + index;
      if (IsMoments) store(hn::MulAdd(products, scale, load(second, count)), second, count);
    });
  };
  const std::int64_t end = std::min<std::int64_t>(first + p.part_rows, p.length);
  std::int64_t row = first;
  for (; row + 4 <= end; row += 4) add_rows(row, std::integral_constant<int, 4>());
  for (; row < end; ++row) add_rows(row, std::integral_constant<int, 1>());
}

void run_partial_sums(const PartialSums& kernel, std::int64_t task) {
  const bool has_factors = static_cast<bool>(kernel.problem.factors);
  const auto sum = kernel.problem.kind == PartialSumProblem::Kind::moments
                       ? (has_factors ? sum_part<true, true> : sum_part<true, false>)
                       : (has_factors ? sum_part<false, true> : sum_part<false, false>);
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item)
    sum(kernel.problem, item);
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_reduce);
HWY_EXPORT(run_normalize);
HWY_EXPORT(run_rms_norm);
HWY_EXPORT(run_normalize_gradient);
HWY_EXPORT(run_partial_sums);

void Reduce::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_reduce)(*this, task); }
void Normalize::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_normalize)(*this, task); }
void RmsNorm::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_rms_norm)(*this, task); }

void NormalizeGradient::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_normalize_gradient)(*this, task);
}
void PartialSums::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_partial_sums)(*this, task);
}

}  // namespace syclone::cpu
#endif
