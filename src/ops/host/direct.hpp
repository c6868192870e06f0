// Sparse LU with partial pivoting, on the host. The factorisation is Eigen's.
#pragma once

#include <span>

#include "ops/sparse/patterns/pattern.hpp"

namespace syclone::sparse {

/// Keeps its last factorisation, which serves again while the values stay the same, and so for a
/// gradient. Any number of threads may call it, and take turns.
class DirectSolver {
 public:
  /// A complex number is two doubles.
  static std::shared_ptr<const DirectSolver> of(const Pattern& pattern, bool is_complex);

  virtual ~DirectSolver() = default;

  /// Replaces the right sides, which lie one after the other, with the solutions of the matrix or
  /// of its conjugate transpose. Throws `Error` if it is singular to working precision, or to
  /// the machine `epsilon` of the type that its values were rounded to.
  virtual void solve(std::span<const double> values, double epsilon, bool adjoint,
                     std::span<double> sides) const = 0;
};

}  // namespace syclone::sparse
