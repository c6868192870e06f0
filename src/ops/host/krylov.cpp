#include "ops/host/krylov.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/error.hpp"
#include "core/interrupt.hpp"

namespace syclone::sparse {
namespace {

using Scalar = VectorSpace::Scalar;
using Vector = VectorSpace::Vector;

constexpr Vector residual = 2;
constexpr Vector first_spare = 3;

std::string brief(double number) { return significant(number, 2); }

bool is_usable(Scalar divisor) { return std::isnormal(std::abs(divisor)); }

/// Each method improves the solution, given its residual, until it believes that it is done, breaks
/// down or must restart.
class Solver {
 public:
  Solver(VectorSpace& space, const KrylovOptions& options)
      : space_(space), options_(options), goal_(options.tolerance * space.norm(right_side)) {}

  std::int64_t run() {
    constexpr int patience = 3;
    space_.combine(solution, {});
    space_.combine(residual, {{1, right_side}});
    double least = std::numeric_limits<double>::infinity();
    for (int idle_rounds = 0;;) {
      const double left = space_.norm(residual);
      if (left <= goal_) {
        require_stable_residual();
        return iterations_;
      }
      idle_rounds = left < least ? 0 : idle_rounds + 1;
      least = std::min(least, left);
      if (iterations_ >= options_.max_iterations) give_up("did not converge", left);
      if (!std::isfinite(left)) give_up("broke down", left);
      if (idle_rounds == patience) give_up("stalled", left);
      switch (options_.method) {
        case Krylov::cg: cg(); break;
        case Krylov::bicgstab: bicgstab(); break;
        case Krylov::gmres: gmres(left); break;
      }
      // The residual that a method updates drifts away from the true one.
      space_.multiply(residual, solution);
      space_.combine(residual, {{-1, residual}, {1, right_side}});
    }
  }

 private:
  [[noreturn]] void give_up(std::string_view how, double left) const {
    fail<ConvergenceError>(
        options_.method, " ", how, ": after ", iterations_, " iterations the relative residual is ",
        brief(left / space_.norm(right_side)), ", and the tolerance ", brief(options_.tolerance));
  }

  /// For a singular matrix the solution grows until rounding decides its residual, which may then
  /// vanish by chance. Multiples of the solution round in other ways.
  void require_stable_residual() {
    constexpr double least_noise = 0.01;
    const double size = space_.norm(right_side);
    for (const double factor : {std::numbers::ln2, std::numbers::inv_sqrt3}) {
      space_.combine(first_spare, {{factor, solution}});
      space_.multiply(residual, first_spare);
      space_.combine(residual, {{-1 / factor, residual}, {1, right_side}});
      require(space_.norm(residual) <= std::max(least_noise * size, 2 * goal_),
              "the matrix is singular to working precision: rounding decides the residual of ",
              options_.method);
    }
  }

  bool begin_iteration() {
    poll_interrupt();
    if (iterations_ >= options_.max_iterations) return false;
    ++iterations_;
    return true;
  }

  Scalar dot(Vector a, Vector b) { return space_.dots(a, 1, b).front(); }

  void cg() {
    constexpr Vector direction = first_spare;
    constexpr Vector image = first_spare + 1;
    space_.combine(direction, {});
    for (double previous = 1;;) {
      const Vector z = space_.precondition(image, residual);
      const double rho = dot(residual, z).real();
      const double left = z == residual ? std::sqrt(rho) : space_.norm(residual);
      if (left <= goal_ || !is_usable(rho) || !begin_iteration()) return;
      space_.combine(direction, {{rho / previous, direction}, {1, z}});
      space_.multiply(image, direction);
      const double curvature = dot(direction, image).real();
      if (!is_usable(curvature)) return;
      space_.combine(solution, {{1, solution}, {rho / curvature, direction}});
      space_.combine(residual, {{1, residual}, {-rho / curvature, image}});
      previous = rho;
    }
  }

  void bicgstab() {
    constexpr Vector shadow = first_spare;
    constexpr Vector direction = first_spare + 1;
    constexpr Vector image = first_spare + 2;
    constexpr Vector second_image = first_spare + 3;
    constexpr Vector spare = first_spare + 4;
    const auto advance = [&](Scalar step, Vector along, Vector its_image) {
      space_.combine(solution, {{1, solution}, {step, along}});
      space_.combine(residual, {{1, residual}, {-step, its_image}});
      return space_.norm(residual) > goal_;
    };
    space_.combine(shadow, {{1, residual}});
    space_.combine(direction, {{1, residual}});
    for (Scalar rho = dot(shadow, residual); is_usable(rho) && begin_iteration();) {
      const Vector y = space_.precondition(spare, direction);
      space_.multiply(image, y);
      const Scalar alpha = rho / dot(shadow, image);
      if (!is_usable(alpha) || !advance(alpha, y, image)) return;
      const Vector z = space_.precondition(spare, residual);
      space_.multiply(second_image, z);
      const Scalar omega = dot(second_image, residual) / std::pow(space_.norm(second_image), 2);
      if (!is_usable(omega) || !advance(omega, z, second_image)) return;
      const Scalar next = dot(shadow, residual);
      const Scalar beta = next / rho * alpha / omega;
      space_.combine(direction, {{beta, direction}, {1, residual}, {-beta * omega, image}});
      rho = next;
    }
  }

  /// Makes the vector after `count` of the basis orthonormal to them, and gives its coordinates.
  std::vector<Scalar> orthonormalize(Vector basis, int count) {
    const Vector last = basis + count;
    std::vector<Scalar> coordinates(count);
    // Classical Gram-Schmidt takes one product for all vectors, and is stable when done twice.
    for (int pass = 0; pass < 2; ++pass) {
      std::vector<VectorSpace::Term> terms{{1, last}};
      for (int index = 0; const Scalar overlap : space_.dots(basis, count, last)) {
        coordinates[index] += overlap;
        terms.push_back({-overlap, basis + index++});
      }
      space_.combine(last, terms);
    }
    coordinates.emplace_back(space_.norm(last));
    if (is_usable(coordinates.back())) space_.combine(last, {{1.0 / coordinates.back(), last}});
    return coordinates;
  }

  /// Preconditioned on the right, so that it minimises the residual of the system as given.
  void gmres(double left) {
    constexpr Vector spare = first_spare;
    constexpr Vector basis = first_spare + 1;
    std::vector<std::vector<Scalar>> triangle;  // By columns.
    std::vector<std::array<Scalar, 2>> rotations;
    std::vector<Scalar> target{left};
    const auto rotate = [&](std::vector<Scalar>& column, std::size_t at) {
      const auto [c, s] = rotations[at];
      const Scalar upper = std::conj(c) * column[at] + std::conj(s) * column[at + 1];
      column[at + 1] = c * column[at + 1] - s * column[at];
      column[at] = upper;
    };
    space_.combine(basis, {{1 / left, residual}});
    for (int step = 0;
         step < options_.restart && std::abs(target.back()) > goal_ && begin_iteration(); ++step) {
      space_.multiply(basis + step + 1, space_.precondition(spare, basis + step));
      std::vector<Scalar> column = orthonormalize(basis, step + 1);
      for (int earlier = 0; earlier < step; ++earlier) rotate(column, earlier);
      const double length = std::hypot(std::abs(column[step]), std::abs(column[step + 1]));
      if (!is_usable(length)) break;
      rotations.push_back({column[step] / length, column[step + 1] / length});
      target.emplace_back(0);
      rotate(column, step);
      rotate(target, step);
      triangle.push_back(std::move(column));
    }
    std::vector<VectorSpace::Term> terms;
    for (int step = static_cast<int>(triangle.size()) - 1; step >= 0; --step) {
      const Scalar weight = target[step] / triangle[step][step];
      for (int row = 0; row < step; ++row) target[row] -= weight * triangle[step][row];
      terms.push_back({weight, basis + step});
    }
    space_.combine(residual, terms);
    space_.combine(solution, {{1, solution}, {1, space_.precondition(spare, residual)}});
  }

  VectorSpace& space_;
  const KrylovOptions& options_;
  double goal_;
  std::int64_t iterations_ = 0;
};

/// Brings a vector's norm near one, so that no square leaves the range of its type, and gives the
/// exact factors that undo this.
std::vector<double> normalize(VectorSpace& space, Vector x) {
  constexpr int max_exponent = 100;  // A float holds the factor.
  constexpr int max_rounds = 12;
  std::vector<double> factors;
  for (int round = 0; round < max_rounds; ++round) {
    const int exponent = std::clamp(std::ilogb(space.norm(x)), -max_exponent, max_exponent);
    space.combine(x, {{std::ldexp(1, -exponent), x}});
    factors.push_back(std::ldexp(1, exponent));
    if (std::abs(exponent) < max_exponent) break;
  }
  return factors;
}

}  // namespace

std::string_view to_string(Krylov method) {
  return std::array{"CG", "BiCGStab", "GMRES"}.at(static_cast<std::size_t>(method));
}

int KrylovOptions::vectors() const {
  return first_spare + (method == Krylov::cg ? 2 : method == Krylov::bicgstab ? 5 : restart + 2);
}

std::int64_t solve(VectorSpace& space, const KrylovOptions& options) {
  const std::vector<double> factors = normalize(space, right_side);
  require(std::isfinite(space.norm(right_side)), "the right side has an infinity or a NaN");
  const std::int64_t iterations = Solver(space, options).run();
  for (const double factor : factors) space.combine(solution, {{factor, solution}});
  return iterations;
}

}  // namespace syclone::sparse
