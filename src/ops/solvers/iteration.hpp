// Runs a Krylov solver on a plan's device.
#pragma once

#include <optional>

#include "ops/solvers/krylov.hpp"
#include "ops/solvers/preconditioners/block_jacobi.hpp"
#include "ops/solvers/preconditioners/preconditioners.hpp"
#include "syclone/solvers.hpp"

namespace syclone::ops {

/// A square matrix: sparse, with values as [entry, part], or else a caller's function.
template <class Values>
struct LinearMap {
  std::optional<Pattern> pattern{};
  Values values{};
  std::shared_ptr<const LinearOperator> apply{};
  bool is_adjoint = false;  ///< Of the function.
};

/// It has at most one of the three preconditioners.
struct LinearSystem {
  LinearMap<View> matrix;
  Numbers numbers;
  std::optional<LinearMap<View>> near_inverse;
  std::optional<BlockJacobi::Options> block_jacobi;
  std::shared_ptr<const BuiltPreconditioners> built;
};

/// What a solver gives.
struct SolvedViews {
  View x;           ///< [row, right side, part of a number], as the right sides are.
  View iterations;  ///< The most that a right side took.
  View residuals;   ///< For each right side, in float64.
  View counts;  ///< How many of block-Jacobi's blocks have each format, or `DirectSolver::Facts`.
};

/// The run throws `ConvergenceError` if a side does not converge, after it has tried all.
SolvedViews iterate(Emitter& emit, const LinearSystem& system, const sparse::KrylovOptions& options,
                    const View& b, const std::optional<View>& guess);

}  // namespace syclone::ops
