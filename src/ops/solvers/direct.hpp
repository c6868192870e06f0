// Sparse Cholesky, or else LU with partial pivoting, on the host. The factorisations are Eigen's.
#pragma once

#include <span>

#include "ops/sparse/patterns/pattern.hpp"

namespace syclone::sparse {

/// Keeps its last factorisation, which serves again while the values stay the same, and so for a
/// gradient. Any number of threads may call it, and take turns.
class DirectSolver {
 public:
  struct Facts {
    bool is_cholesky;
    std::int64_t entries;  ///< Of the factors.
  };

  /// A complex number is two doubles. Only those of one `slot` share their factors.
  static std::shared_ptr<const DirectSolver> of(const Pattern& pattern, bool is_complex,
                                                std::int64_t slot);

  virtual ~DirectSolver() = default;

  /// Replaces the right sides, which lie one after the other, with the solutions of the matrix or
  /// of its conjugate transpose. Throws `Error` if it is singular to working precision, or to
  /// the machine `epsilon` of the type that its values were rounded to. Unless `residuals` is
  /// empty, it gets those of the solutions in that type, over their right sides.
  virtual Facts solve(std::span<const double> values, double epsilon, bool adjoint,
                      std::span<double> sides, std::span<double> residuals) const = 0;
};

}  // namespace syclone::sparse
