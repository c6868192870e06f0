// Iterative solvers. The host holds their scalars, and a device their vectors.
#pragma once

#include <complex>
#include <cstdint>
#include <string_view>
#include <vector>

namespace syclone::sparse {

enum class Krylov : std::uint8_t { cg, bicgstab, gmres };

std::string_view to_string(Krylov method);

/// Numbered vectors of one length, real or complex, with a matrix and a preconditioner.
class VectorSpace {
 public:
  using Scalar = std::complex<double>;
  using Vector = int;

  struct Term {
    Scalar factor;
    Vector vector;
  };

  virtual ~VectorSpace() = default;

  /// `to` becomes the sum of the terms. It may be the first one's vector.
  virtual void combine(Vector to, const std::vector<Term>& terms) = 0;

  /// The products with `x` of `count` vectors from `first` on, which are conjugated.
  virtual std::vector<Scalar> dots(Vector first, int count, Vector x) = 0;
  virtual double norm(Vector x) = 0;

  virtual void multiply(Vector to, Vector x) = 0;

  /// Gives `to`, or `x` itself if there is no preconditioner.
  virtual Vector precondition(Vector to, Vector x) = 0;
};

struct KrylovOptions {
  /// How many vectors the space must have.
  [[nodiscard]] int vectors() const;

  Krylov method;
  double tolerance;  ///< Of the residual's norm over the right side's.
  std::int64_t max_iterations;
  int restart;
};

inline constexpr VectorSpace::Vector right_side = 0;
inline constexpr VectorSpace::Vector solution = 1;

/// Gives the number of iterations, and uses the right side up. Throws `Error` unless the residual,
/// computed afresh from the solution, is within the tolerance.
std::int64_t solve(VectorSpace& space, const KrylovOptions& options);

}  // namespace syclone::sparse
