// What the products with quantised weights share. Included once per instruction set.
#if defined(SYCLONE_CPU_PROJECTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SYCLONE_CPU_PROJECTION_INL
#undef SYCLONE_CPU_PROJECTION_INL
#else
#define SYCLONE_CPU_PROJECTION_INL
#endif

#include <span>

#include "backends/cpu/products/projection.hpp"
#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {

/// Where a vector of columns begins in the panels. Its next word, or block, is `panel` further on.
struct WeightColumn {
  /// `column` counts over all experts, each of which has whole panels.
  WeightColumn(const ProjectionProblem& p, std::int64_t column)
      : words(static_cast<const std::int32_t*>(p.weights) +
              column / panel * panel * (p.k() / (32 / p.bits)) + column % panel),
        scales(p.scales + column / panel * panel * p.blocks + column % panel),
        zeros(p.zeros == nullptr ? nullptr : p.zeros + (scales - p.scales)) {}

  const std::int32_t* words;
  const float* scales;
  const float* zeros;
};

/// Asks for the row of a panel that a stream of them will need soon.
template <class Word>
HWY_INLINE void prefetch_stream(const Word* row) {
  constexpr int distance_words = 512;
  prefetch(reinterpret_cast<const float*>(row) + distance_words, panel);
}

/// Some rows of a, times up to a strip of one expert's columns.
struct StripProduct {
  std::span<const int> rows;
  std::int64_t column;  ///< As `WeightColumn` takes it.
  int columns;
  float* sums;  ///< [row, `Projection::strip`]
};

void multiply_int8_rows(const ProjectionProblem& p, const StripProduct& product);

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
