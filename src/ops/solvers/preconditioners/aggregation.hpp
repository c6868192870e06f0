// Coarsening a matrix by smoothed aggregation, after Vanek, Mandel and Brezina (1996).
#pragma once

#include "ops/solvers/preconditioners/host_matrix.hpp"

namespace syclone::sparse {

/// A matrix of a multigrid hierarchy.
struct Level {
  /// Only unknowns of one kind are aggregated. Without `kinds`, all are of one.
  Level(const HostMatrix& matrix, Indices kinds);

  HostMatrix matrix;
  Indices kinds;

  /// One over the sum of a row's magnitudes, with its diagonal's sign. Unlike one over the
  /// diagonal, these always exist, and keep the weighted matrix's eigenvalues within one.
  Array<double> weights;
  double radius;  ///< An estimate of the largest of those.
};

struct Coarsening {
  HostMatrix prolongator;
  HostMatrix restrictor;
  Level coarse;  ///< It has at most half as many rows.
};

/// Nothing if no unknown depends on another. A dependence counts if it is `strength` times the
/// largest of its row.
std::optional<Coarsening> coarsen(const Level& level, double strength);

}  // namespace syclone::sparse
