// Multiply-adds on registers alone, which no real kernel can outrun.
#include <cstdint>

#include "backends/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/peak.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

void run_peak() {
  constexpr int rows = HWY_REGISTERS >= 32 ? 8 : 4;
  constexpr int vectors = 3;
  // Values that the compiler cannot know, and that differ, keep it from merging the sums.
  volatile float opaque = 1;
  Registers<rows, vectors> sums;
  sums.for_each([&](Vec& sum, int, int) SYCLONE_INLINE_LAMBDA { sum = splat(opaque); });
  const Vec a = splat(opaque);
  const Vec b = splat(opaque);
  for (std::int64_t step = 0; step < Peak::task_fmas / (rows * vectors * lanes); ++step) {
    sums.for_each([&](Vec& sum, int, int) SYCLONE_INLINE_LAMBDA { accumulate(sum, a, b); });
  }
  sums.for_each([&](Vec& sum, int, int) SYCLONE_INLINE_LAMBDA { opaque = hn::GetLane(sum); });
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_peak);

void Peak::run(std::int64_t /*task*/) { HWY_DYNAMIC_DISPATCH(run_peak)(); }

}  // namespace syclone::cpu
#endif
