// The steps of sparse algebra that a back end may take over. `T` is float or double.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "device/kernel_hook.hpp"
#include "device/lowering.hpp"
#include "ops/kernels/block_jacobi.hpp"
#include "ops/sparse/patterns/product.hpp"
#include "ops/sparse/patterns/schedule.hpp"
#include "ops/sparse/portable/sparse.hpp"

namespace syclone::ops {

/// The blocks of rows that the kernels for a dense operand of so many columns want.
extern Hook<std::optional<sparse::BlockLimits>(std::int64_t columns)> tuned_block_limits;

/// Asked for each of the terms that `ForEachTerm` names.
template <class Term>
inline constinit KernelHook<RowSumsProblem<Term>> tuned_row_sums;

/// The second argument is the number of the dense operand's rows.
template <class T>
inline constinit KernelHook<TimesDenseProblem<T>, std::int64_t> tuned_times_dense;

template <class T>
inline constinit KernelHook<SampleProblem<T>> tuned_sample_product;

template <class T>
inline constinit KernelHook<TimesFactorsProblem<T>> tuned_times_factors;

template <class T>
inline constinit KernelHook<SampleFactorsProblem<T>> tuned_sample_factors;

/// Adds one or two terms, and stores the sums in the second argument.
template <class T>
inline constinit KernelHook<std::span<const portable::SelectedTerm<T>>, std::span<T>>
    tuned_sum_selected;

/// Computes the values of a product of two sparse matrices from theirs.
extern Hook<bool(Emitter&, const sparse::Product&, const View& a, const View& b,
                 const View& result)>
    tuned_times_sparse;

/// One launch of a triangular solve: a level that is wide enough to be shared among work-items, or
/// the narrow levels between two such. See `sparse::Levels`.
struct SolveStage {
  std::int32_t level;
  std::int32_t levels;
  std::int32_t first;  ///< Of the positions in the order of rows.
  std::int32_t end;
  bool is_wide;
};

/// Whether a triangle is solved faster from its first row to its last than level by level. There is
/// then a single stage.
extern Hook<bool(const Target&, const Pattern&, bool lower, std::int64_t columns)>
    solves_row_by_row;

/// The last argument is `sparse::Levels::starts` on the device.
template <class T>
inline constinit KernelHook<TriangularProblem<T>, SolveStage, const std::int32_t*>
    tuned_substitution;

/// The second argument is the number of blocks. The kernel may read `block_jacobi_padding` words
/// past the last one.
template <class T>
inline constinit KernelHook<BlockJacobiProblem<T>, std::int32_t> tuned_block_jacobi;
inline constexpr std::int64_t block_jacobi_padding = 8;

}  // namespace syclone::ops
