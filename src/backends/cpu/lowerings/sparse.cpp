// Sparse products on the CPU.
#include "backends/cpu/sparse/sparse.hpp"

#include <algorithm>

#include "backends/cpu/kernel_set.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/sparse/sparse_launch.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::cpu {
namespace {

/// A block is a task, so it must be worth handing to another thread.
std::optional<sparse::BlockLimits> block_limits(std::int64_t columns) {
  const std::int32_t size = columns == 1 ? 16384 : 2048;
  return sparse::BlockLimits{size, size};
}

template <class Term>
std::optional<Launch> row_sums_kernel(const Target& /*target*/, const RowSumsProblem<Term>& p) {
  return Launch(SumRows<Term>{p});
}

template <class... Terms>
bool add_row_sums(KernelList<SumRows<Terms>...> /*instances*/) {
  return (ops::tuned_row_sums<Terms>.add(kernels, row_sums_kernel) && ...);
}

/// If a narrow panel of the dense operand fits the cache, the product goes panel by panel.
/// Otherwise it takes whole rows, and prefetches them.
template <class T>
std::optional<Launch> times_dense_kernel(const Target& /*target*/, const TimesDenseProblem<T>& p,
                                         std::int64_t dense_rows) {
  constexpr std::int64_t panel_bytes = 256;
  constexpr std::int64_t cached_bytes = 1 << 20;
  const bool is_cached =
      dense_rows * std::min<std::int64_t>(p.columns * sizeof(T), panel_bytes) <= cached_bytes;
  return Launch(
      TimesDense<T>{p, is_cached ? to_int32(panel_bytes / sizeof(T)) : p.columns, !is_cached});
}

template <class T>
std::optional<Launch> sample_kernel(const Target& target, const SampleProblem<T>& p) {
  constexpr std::int32_t min_depth = 4;
  if (p.depth < min_depth) return std::nullopt;
  return Launch(SampleProduct<T>{{p, {p.entries, p.depth, target.compute_units}}});
}

template <class T>
std::optional<Launch> times_factors_kernel(const Target& /*target*/,
                                           const TimesFactorsProblem<T>& p) {
  return Launch(TimesFactors<T>{p});
}

template <class T>
std::optional<Launch> sample_factors_kernel(const Target& target,
                                            const SampleFactorsProblem<T>& p) {
  return Launch(SampleFactors<T>{
      {p, {p.entries, p.factors.count * p.factors.columns, target.compute_units}}});
}

template <class T>
std::optional<Launch> sum_selected_kernel(const Target& target,
                                          const std::span<const portable::SelectedTerm<T>>& terms,
                                          std::span<T> result) {
  SelectionProblem<T> p{{}, to_int32(std::ssize(terms)), result.data()};
  for (auto term = p.terms.begin(); const auto& [values, places, factor] : terms)
    *term++ = {values, places, factor};
  return Launch(SumSelected<T>{{p, {std::ssize(result), 1, target.compute_units}}});
}

/// Where so many ranges of rows of about equal work begin.
Tensor divide_rows(const sparse::Product& product, int ranges) {
  const std::vector<std::int64_t>& work = product.work();
  sparse::Indices starts;
  for (int range = 0; range < ranges; ++range)
    starts.push_back(std::ranges::lower_bound(work, work.back() / ranges * range) - work.begin());
  starts.push_back(product.result.rows());
  return sparse::tensor_of(starts);
}

/// Gustavson's algorithm: each row of the result is summed in a dense row.
bool accumulate_rows(Emitter& emit, const sparse::Product& p, const View& a, const View& b,
                     const View& result) {
  constexpr std::int64_t min_range_work = 4096;
  const std::int32_t columns = p.right.columns();
  // Each range clears a dense row, which should be the lesser part of its work.
  const auto ranges = to_int32(
      std::clamp<std::int64_t>(p.work().back() / std::max<std::int64_t>(columns, min_range_work), 1,
                               emit.target().compute_units));
  const View starts = emit.constant(divide_rows(p, ranges));
  const View dense_rows = emit.allocate(result.dtype, {ranges, columns});
  const ops::PatternViews left(emit, p.left);
  const ops::PatternViews right(emit, p.right);
  const ops::PatternViews pattern(emit, p.result);
  ops::visit_wide(result.dtype, [&]<class T>(T) {
    const auto make = [=, transposes = p.transposes](Binder& bind) {
      return TimesSparse<T>{left.with(bind, bind.read(a).as<T>()),
                            right.with(bind, bind.read(b).as<T>()),
                            pattern.with<T>(bind, nullptr),
                            bind.write(result).as<T>(),
                            bind.write(dense_rows).as<T>(),
                            bind.read(starts).as<std::int32_t>(),
                            ranges,
                            columns,
                            transposes};
    };
    emit.launch(make, {2.0 * p.work().back()});
  });
  return true;
}

template <class T>
bool add_sparse_products() {
  return ops::tuned_times_dense<T>.add(kernels, times_dense_kernel) &&
         ops::tuned_sample_product<T>.add(kernels, sample_kernel) &&
         ops::tuned_times_factors<T>.add(kernels, times_factors_kernel) &&
         ops::tuned_sample_factors<T>.add(kernels, sample_factors_kernel) &&
         ops::tuned_sum_selected<T>.add(kernels, sum_selected_kernel);
}

[[maybe_unused]] const bool has_sparse_products =
    ops::tuned_block_limits.add(kernels, block_limits) &&
    ops::tuned_times_sparse.add(kernels, accumulate_rows) &&
    add_row_sums(ForEachTerm<KernelList, SumRows>{}) && add_sparse_products<float>() &&
    add_sparse_products<double>();

}  // namespace
}  // namespace syclone::cpu
