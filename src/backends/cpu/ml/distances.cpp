#include "backends/cpu/ml/distances.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ml/distances.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// From `Rows` rows to one vector of points, of which `count` exist.
template <int Rows, class T>
HWY_INLINE void measure_tile(const DistanceProblem<T>& p, std::int64_t row, std::int64_t point,
                             std::int64_t count) {
  constexpr hn::ScalableTag<T> d;
  std::array<hn::Vec<decltype(d)>, Rows> sums;
  sums.fill(hn::Zero(d));
  const T* x = p.x + row * p.depth;
  for (std::int64_t k = 0; k < p.depth; ++k) {
    const auto others = load(p.y + k * p.points + point, count);
    HWY_UNROLL(8)
    for (std::int64_t index = 0; index < Rows; ++index) {
      const auto gap = hn::Sub(others, hn::Set(d, x[index * p.depth + k]));
      sums[index] = hn::MulAdd(gap, gap, sums[index]);
    }
  }
  HWY_UNROLL(8)
  for (int index = 0; index < Rows; ++index)
    store(sums[index], p.result + (row + index) * p.points + point, count);
}

template <class T>
void run_distances(const Distances<T>& kernel, std::int64_t task) {
  constexpr int tile = 8;
  const DistanceProblem<T>& p = kernel.problem;
  const std::int64_t across = ceil_div(p.points, kernel.block_points);
  for (auto block = kernel.chunks.begin(task); block < kernel.chunks.end(task); ++block) {
    const std::int64_t first_row = block / across * kernel.block_rows;
    const auto end = std::min<std::int64_t>(first_row + kernel.block_rows, p.rows);
    const std::int64_t first = block % across * kernel.block_points;
    for_each_vector<T>(std::min<std::int64_t>(kernel.block_points, p.points - first),
                       [&](std::int64_t point, std::int64_t count) HWY_ATTR {
                         std::int64_t row = first_row;
                         for (; row + tile <= end; row += tile)
                           measure_tile<tile>(p, row, first + point, count);
                         for (; row < end; ++row) measure_tile<1>(p, row, first + point, count);
                       });
  }
}

void measure_floats(const Distances<float>& kernel, std::int64_t task) {
  run_distances(kernel, task);
}
void measure_doubles(const Distances<double>& kernel, std::int64_t task) {
  run_distances(kernel, task);
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(measure_floats);
HWY_EXPORT(measure_doubles);

template <>
void Distances<float>::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(measure_floats)(*this, task);
}

template <>
void Distances<double>::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(measure_doubles)(*this, task);
}

}  // namespace syclone::cpu
#endif
