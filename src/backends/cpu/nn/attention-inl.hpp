// What attention and its gradient share. Included once per instruction set.
#if defined(SYCLONE_CPU_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SYCLONE_CPU_ATTENTION_INL
#undef SYCLONE_CPU_ATTENTION_INL
#else
#define SYCLONE_CPU_ATTENTION_INL
#endif

#include "backends/cpu/products/strips-inl.hpp"
#include "ops/kernels/attention.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {

inline const float* row_of(const AttentionProblem::Matrices& matrices, std::uint32_t batch,
                           std::int64_t row) {
  return matrices.data
             ? matrices.data.as<float>() + matrices.batch_at(batch) + row * matrices.row_stride
             : nullptr;
}

/// Applies the scale, the bias and the mask, and gives the greatest score that is a number.
template <bool HasBias, bool HasMask>
HWY_INLINE float adjust_scores(const Scoring& scoring, const float* bias, const float* mask,
                               float* scores, int size) {
  const Vec scale = splat(scoring.scale);
  Vec top = splat(-infinity);
  for_each_vector(size, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    const Vec added = HasBias ? load(bias + index, count) : splat(0);
    Vec x = HasBias ? hn::MulAdd(load(scores + index), scale, added)
                    : hn::Mul(load(scores + index), scale);
    if constexpr (HasMask) {
      const Vec filler = hn::Add(splat(scoring.filler), scoring.fills_first ? added : splat(0));
      x = hn::IfThenElse(hn::Eq(load(mask + index, count), splat(0)), filler, x);
    }
    if (count < lanes) x = hn::IfThenElse(hn::FirstN(tag, count), x, splat(-infinity));
    store(x, scores + index);
    top = hn::MaxNumber(x, top);
  });
  return hn::ReduceMax(tag, top);
}

/// `adjust_scores` for a bias and a mask that may be null.
inline float adjust_row(const Scoring& scoring, const float* bias, const float* mask, float* scores,
                        int size) {
  const auto adjust =
      bias != nullptr
          ? (mask != nullptr ? adjust_scores<true, true> : adjust_scores<true, false>)
          : (mask != nullptr ? adjust_scores<false, true> : adjust_scores<false, false>);
  return adjust(scoring, bias, mask, scores, size);
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
