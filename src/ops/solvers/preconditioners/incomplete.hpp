// Incomplete factorisations, which are Eigen's.
#pragma once

#include "ops/solvers/preconditioners/steps.hpp"

namespace syclone::sparse {

/// Its factor has as many entries as the matrix's lower triangle, which is all that it reads. It
/// shifts the diagonal if it must, and throws `Error` if that does not help.
Steps incomplete_cholesky(const HostMatrix& a);

/// Drops what is under `drop_tolerance` times its row, and what would pass `fill_factor` times the
/// matrix's entries. It does not pivot.
Steps incomplete_lu(const HostMatrix& a, double drop_tolerance, int fill_factor);

}  // namespace syclone::sparse
