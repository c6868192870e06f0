// Algebraic multigrid as a preconditioner.
#pragma once

#include "ops/solvers/preconditioners/steps.hpp"

namespace syclone::sparse {

struct MultigridOptions {
  double strength;  ///< See `coarsen`.
  bool is_hermitian;
  bool is_complex;  ///< Real and imaginary parts alternate among the unknowns.
  double epsilon;   ///< Of the type that the cycle runs in.
};

/// One cycle from zero. It is symmetric and positive definite if the matrix is.
Steps multigrid_cycle(const HostMatrix& a, const MultigridOptions& options);

}  // namespace syclone::sparse
