// Triangular solves and the block-Jacobi preconditioner on the CPU.
#include <algorithm>

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/sparse/accessor.hpp"
#include "backends/cpu/sparse/sparse.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::cpu {
namespace {

/// The rows' own order streams the matrix. Threads must be many, and levels wide, to beat that.
bool is_faster_row_by_row(const Target& target, const Pattern& pattern, bool lower,
                          std::int64_t columns) {
  constexpr int min_threads = 4;
  constexpr int min_level_size = 4096;
  constexpr int columns_per_thread = 16;
  return target.compute_units < min_threads ||
         columns >= columns_per_thread * target.compute_units ||
         pattern.rows() * columns / sparse::levels(pattern, lower).count() < min_level_size;
}

/// Threads share the rows of a wide level, or else the columns, a cache line at a time.
template <class T>
std::optional<Launch> substitution_kernel(const Target& target, const TriangularProblem<T>& p,
                                          ops::SolveStage stage,
                                          const std::int32_t* /*level_starts*/) {
  constexpr int line = cache_line / sizeof(T);
  const int parts = stage.is_wide ? 4 * target.compute_units
                                  : std::min(target.compute_units, ceil_div(p.columns, line));
  return Launch(Substitute<T>{p, stage.first, stage.end, parts, stage.is_wide});
}

template <class T>
std::optional<Launch> block_jacobi_kernel(const Target& target, const BlockJacobiProblem<T>& p,
                                          std::int32_t blocks) {
  const std::int32_t size = p.blocks.size;
  if (size <= 2) return std::nullopt;  // Too small to fill a vector.
  return Launch(ApplyBlocks<T>{{p, {blocks, size * size, target.compute_units}}});
}

template <class T>
bool add_solver_kernels() {
  return ops::tuned_substitution<T>.add(kernels, substitution_kernel) &&
         ops::tuned_block_jacobi<T>.add(kernels, block_jacobi_kernel);
}

[[maybe_unused]] const bool has_solvers =
    ops::solves_row_by_row.add(kernels, is_faster_row_by_row) && add_solver_kernels<float>() &&
    add_solver_kernels<double>();

}  // namespace
}  // namespace syclone::cpu
