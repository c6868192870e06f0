// Iterative solvers. The host holds their scalars, and a device their vectors.
#pragma once

#include <complex>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace syclone::sparse {

enum class Krylov : std::uint8_t { cg, bicgstab, gmres };

std::string_view to_string(Krylov method);

/// Numbered vectors of one length, real or complex, with a matrix and a preconditioner. A vector
/// has a column for each right side, and each column has scalars of its own.
class VectorSpace {
 public:
  using Scalar = std::complex<double>;
  using Scalars = std::vector<Scalar>;  ///< One for each side.
  using Vector = int;

  /// With a factor of zero, it leaves out even a NaN.
  struct Term {
    Term(Scalar factor, Vector vector) : factors{factor}, vector(vector) {}
    Term(Scalars factors, Vector vector) : factors(std::move(factors)), vector(vector) {}

    [[nodiscard]] Scalar factor(int side) const { return factors[factors.size() == 1 ? 0 : side]; }

    Scalars factors;
    Vector vector;
  };

  virtual ~VectorSpace() = default;

  [[nodiscard]] virtual int sides() const = 0;

  /// `to` becomes the sum of the terms. It may be the first one's vector.
  virtual void combine(Vector to, std::vector<Term> terms) = 0;

  /// The products with `x` of `count` vectors from `first` on, which are conjugated.
  virtual std::vector<Scalars> dots(Vector first, int count, Vector x) = 0;
  virtual std::vector<double> norms(Vector x) = 0;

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
  bool accepts_rounding;  ///< A residual that rounding keeps above the tolerance will do.
  bool probes = true;     ///< Two more products make sure that rounding has not faked a solution.
};

inline constexpr VectorSpace::Vector right_side = 0;
inline constexpr VectorSpace::Vector solution = 1;

struct Outcome {
  std::int64_t iterations = 0;    ///< The most that a side took.
  std::vector<double> residuals;  ///< Computed afresh from the solution, over the right sides.
  std::string failure;            ///< Empty if all sides have converged.
};

/// Starts from the solution if it `has_guess`, and uses the right side up. Throws `Error` for a
/// matrix that is singular to working precision.
Outcome solve(VectorSpace& space, const KrylovOptions& options, bool has_guess);

}  // namespace syclone::sparse
