// Products with so few rows that memory, and not arithmetic, bounds them.
#include <algorithm>
#include <cstdint>

#include "kernels/cpu/gemm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

void run_gemv(const Gemv& gemv, std::int64_t task) {
  const ProductProblem& p = gemv.problem;
  const int strips = ceil_div(p.n, Gemv::strip);
  for (auto item = gemv.chunks.begin(task); item < gemv.chunks.end(task); ++item) {
    const auto batch = static_cast<std::uint32_t>(item / strips);
    const std::int64_t first = item % strips * Gemv::strip;
    const auto columns = static_cast<int>(std::min<std::int64_t>(Gemv::strip, p.n - first));
    for (std::int64_t row = 0; row < p.m; ++row) {
      const std::int64_t position = std::int64_t{batch} * p.c_batch_stride + row * p.c_row_stride + first;
      float* const c = p.c.as<float>() + position;
      dot_rows(p.a.as<float>() + p.a_batch(batch) + row * p.a_row_stride,
               p.b.as<float>() + p.b_batch(batch) + first * p.b_row_stride, p.b_row_stride, columns, p.depth, c);
      for_each_vector(columns, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
        Registers<1, 1> sum{load(c + index, count)};
        sum.finish(p.epilogue, first + index, position + index, 0, static_cast<int>(count));
        sum.store_to(c + index, 0, static_cast<int>(count));
      });
      finish_stored(p.epilogue, c, columns);
    }
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_gemv);

void Gemv::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_gemv)(*this, task); }

}  // namespace syclone::cpu
#endif
