// Reductions, softmax and layer normalisation.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// Folds `term(0)` to `term(length - 1)` lane by lane. Working block by block keeps the rounding
/// error of a long sum small.
template <Fn F, class Term>
HWY_INLINE Vec fold_vectors(std::int64_t length, const Term& term) {
  constexpr std::int64_t block = 256;
  Vec total = splat(neutral_element<float>(F));
  for (std::int64_t start = 0; start < length; start += block) {
    Vec part = term(start);
    for (auto step = start + 1; step < std::min(start + block, length); ++step) {
      part = apply<F>(part, term(step));
    }
    total = apply<F>(total, part);
  }
  return total;
}

/// Folds `term(index, count)` over the vectors of a row, and then over the lanes.
template <Fn F, class Term>
HWY_INLINE float fold_row(std::int64_t size, const Term& term) {
  const std::int64_t whole = size / lanes;
  Vec total =
      fold_vectors<F>(whole, [&](std::int64_t step) HWY_ATTR { return term(step * lanes, lanes); });
  if (const std::int64_t rest = size % lanes; rest > 0) {
    total =
        hn::IfThenElse(hn::FirstN(tag, rest), apply<F>(total, term(whole * lanes, rest)), total);
  }
  std::array<float, lanes> parts{};
  store(total, parts.data());
  for (int width = lanes / 2; width > 0; width /= 2) {
    for (int lane = 0; lane < width; ++lane) {
      parts[lane] = apply_fusible(F, parts[lane], parts[lane + width]);
    }
  }
  return parts[0];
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
  if (p.inner == 1) {
    *output = fold_row<F>(input, p.length) / divisor;
    return;
  }
  for_each_vector(std::min<std::int64_t>(Reduce::strip, p.inner - first),
                  [&](std::int64_t index, std::int64_t count) HWY_ATTR {
                    const Vec total = fold_vectors<F>(p.length, [&](std::int64_t step) HWY_ATTR {
                      return load(input + step * p.inner + index, count);
                    });
                    store(hn::Div(total, splat(divisor)), output + index, count);
                  });
}

void run_reduce(const Reduce& reduce, std::int64_t task) {
  const Fn fn = reduce.problem.fn;
  const auto fold = fn == Fn::add       ? reduce_item<Fn::add>
                    : fn == Fn::mul     ? reduce_item<Fn::mul>
                    : fn == Fn::maximum ? reduce_item<Fn::maximum>
                                        : reduce_item<Fn::minimum>;
  for (auto item = reduce.chunks.begin(task); item < reduce.chunks.end(task); ++item) {
    fold(reduce.problem, item);
  }
}

void softmax_row(const NormalizeProblem& p, const float* x, float* y) {
  const Vec top = splat(fold_row<Fn::maximum>(x, p.columns));
  const float sum =
      fold_row<Fn::add>(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
        const Vec power = exp(hn::Sub(load(x + index, count), top));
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

void layer_norm_row(const NormalizeProblem& p, const float* x, float* y) {
  const auto size = static_cast<float>(p.columns);
  const Vec mean = splat(fold_row<Fn::add>(x, p.columns) / size);
  const float squares =
      fold_row<Fn::add>(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
        const Vec centred = hn::Sub(load(x + index, count), mean);
        return hn::Mul(centred, centred);
      });
  const Vec factor = splat(1 / std::sqrt(squares / size + p.epsilon));
  for_each_vector(p.columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    const Vec normal = hn::Mul(hn::Sub(load(x + index, count), mean), factor);
    store(hn::MulAdd(normal, load(p.scale + index, count), load(p.bias + index, count)), y + index,
          count);
  });
}

void run_normalize(const Normalize& normalize, std::int64_t task) {
  const NormalizeProblem& p = normalize.problem;
  const auto run_row = p.kind == NormalizeProblem::Kind::layer_norm ? layer_norm_row : softmax_row;
  for (auto row = normalize.chunks.begin(task); row < normalize.chunks.end(task); ++row) {
    run_row(p, p.input.as<float>() + row * p.columns, p.output.as<float>() + row * p.columns);
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_reduce);
HWY_EXPORT(run_normalize);

void Reduce::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_reduce)(*this, task); }
void Normalize::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_normalize)(*this, task); }

}  // namespace syclone::cpu
#endif
