// Sparse products and triangular solves on a GPU.
#include "backends/gpu/sparse.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/kernel_set.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::gpu {
namespace {

/// A block of `SumRows` must fit a work-group's local memory. Wider operands go to the portable
/// kernel.
std::optional<sparse::BlockLimits> block_limits(std::int64_t columns) {
  constexpr std::int32_t capacity = SumRows<PairedEntries<float>>::capacity;
  if (columns != 1) return std::nullopt;
  return sparse::BlockLimits{capacity, capacity, 16 * capacity};
}

template <class Term>
std::optional<Launch> row_sums_kernel(const Target& /*target*/, const RowSumsProblem<Term>& p) {
  return Launch(SumRows<Term>{p});
}

template <class... Terms>
bool add_row_sums(KernelList<SumRows<Terms>...> /*instances*/) {
  return (ops::tuned_row_sums<Terms>.add(kernels, row_sums_kernel) && ...);
}

template <class T>
std::optional<Launch> sample_kernel(const Target& /*target*/, const SampleProblem<T>& p) {
  constexpr int lanes = vector_bytes / sizeof(T);
  constexpr unsigned max_team = 32;
  if (p.depth == 0 || p.depth % lanes != 0) return std::nullopt;
  const auto team = std::min(std::bit_floor<unsigned>(p.depth / lanes), max_team);
  return Launch(SampleProduct<T>{p, static_cast<int>(team)});
}

/// A wide level needs no barriers, so the portable kernel serves it.
template <class T>
std::optional<Launch> substitution_kernel(const Target& /*target*/, const TriangularProblem<T>& p,
                                          ops::SolveStage stage, const std::int32_t* level_starts) {
  if (stage.is_wide) return std::nullopt;
  return Launch(SolveLevels<T>{p, level_starts + stage.level, stage.levels});
}

template <class T>
bool add_sparse_kernels() {
  return ops::tuned_sample_product<T>.add(kernels, sample_kernel) &&
         ops::tuned_substitution<T>.add(kernels, substitution_kernel);
}

[[maybe_unused]] const bool has_sparse_kernels =
    ops::tuned_block_limits.add(kernels, block_limits) &&
    add_row_sums(ForEachTerm<KernelList, SumRows>{}) && add_sparse_kernels<float>() &&
    add_sparse_kernels<double>();

}  // namespace
}  // namespace syclone::gpu
