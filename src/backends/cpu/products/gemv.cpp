// Products with so few rows that memory, and not arithmetic, bounds them. A core reads several
// long runs at once faster than one, and faster without prefetch instructions than with them.
#include <algorithm>
#include <cstdint>

#include "backends/cpu/products/gemm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/gemv.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// Multiplies by `Runs` panels, which lie `gap` columns apart. `columns` counts from the first.
template <int Rows, int Runs, class T>
HWY_NOINLINE void multiply_panels(const ProductProblem& p, const float* a, const T* b,
                                  std::int64_t gap, float* c, std::int64_t columns) {
  Registers<Rows * Runs, tile_vectors> sums;
  sums.fill(0);
  const std::int64_t a_stride = p.a_row_stride;
  const std::int64_t b_gap = gap * p.b_row_stride;
  for (std::int64_t k = 0, depth = p.depth; k < depth; ++k, b += panel) {
    sums.for_each([&](Vec& sum, int index, int lane) SYCLONE_INLINE_LAMBDA {
      accumulate(sum, splat(a[index / Runs * a_stride + k]),
                 load_widened(b + index % Runs * b_gap + lane));
    });
  }
  sums.for_each([&](Vec& sum, int index, int lane) SYCLONE_INLINE_LAMBDA {
    const std::int64_t column = index % Runs * gap + lane;
    if (column < columns)
      store(sum, c + std::int64_t{index / Runs} * p.c_row_stride + column, columns - column);
  });
}

template <int Rows, class T>
void multiply_packed(const ProductProblem& p, const float* a, const T* b, float* c, int columns) {
  constexpr int runs = Rows == 1 ? 4 : 2;
  const int gap = ceil_div(columns, panel) / runs * panel;
  for (std::int64_t column = 0; column < gap; column += panel)
    multiply_panels<Rows, runs>(p, a, b + column * p.b_row_stride, gap, c + column,
                                columns - column);
  for (std::int64_t column = std::int64_t{runs} * gap; column < columns; column += panel)
    multiply_panels<Rows, 1>(p, a, b + column * p.b_row_stride, 0, c + column, columns - column);
}

/// `first` is the position in b of the first column.
template <int Rows>
void multiply(const Gemv& gemv, const float* a, std::int64_t first, float* c, int columns) {
  const ProductProblem& p = gemv.problem;
  if (!gemv.is_packed)
    return dot_rows<Rows>({a, p.a_row_stride}, {p.b.as<float>() + first, p.b_row_stride}, columns,
                          p.depth, c, p.c_row_stride);
  if (p.b.type == DType::float16)
    return multiply_packed<Rows>(p, a, p.b.as<hwy::float16_t>() + first, c, columns);
  if (p.b.type == DType::bfloat16)
    return multiply_packed<Rows>(p, a, p.b.as<hwy::bfloat16_t>() + first, c, columns);
  multiply_packed<Rows>(p, a, p.b.as<float>() + first, c, columns);
}

void run_gemv(const Gemv& gemv, std::int64_t task) {
  const ProductProblem& p = gemv.problem;
  const auto batch = static_cast<std::uint32_t>(task / gemv.column_blocks);
  const Share columns(task % gemv.column_blocks, gemv.column_blocks, p.n, gemv.unit);
  const std::int64_t position = std::int64_t{batch} * p.c_batch_stride + columns.first;
  float* const c = p.c.as<float>() + position;
  const auto kernel = std::array{multiply<1>, multiply<2>, multiply<Gemv::max_rows>}[p.m - 1];
  kernel(gemv, p.a.as<float>() + p.a_batch(batch),
         p.b_batch(batch) + std::int64_t{columns.first} * p.b_row_stride, c, columns.size);

  for (std::int64_t start = 0, row = 0; row < p.m; ++row, start += p.c_row_stride) {
    for_each_vector(columns.size, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
      Registers<1, 1> sum{load(c + start + index, count)};
      sum.finish(p.epilogue, std::int64_t{batch} * p.bias_batch_stride + columns.first + index,
                 position + start + index, 0, static_cast<int>(count));
      sum.store_to(c + start + index, 0, static_cast<int>(count));
    });
    finish_stored(p.epilogue, c + start, columns.size);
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
