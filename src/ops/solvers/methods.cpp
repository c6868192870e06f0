#include "ops/solvers/methods.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/interrupt.hpp"

namespace syclone::sparse {
namespace {

using Scalar = VectorSpace::Scalar;
using Scalars = VectorSpace::Scalars;
using Vector = VectorSpace::Vector;

bool is_usable(Scalar divisor) { return std::isnormal(std::abs(divisor)); }

/// GMRES's small least-squares problem, which Givens rotations keep triangular.
class Hessenberg {
 public:
  explicit Hessenberg(double left) : target_{left} {}

  [[nodiscard]] double left() const { return std::abs(target_.back()); }

  /// False if the column adds nothing.
  bool append(Scalars column) {
    const std::size_t step = triangle_.size();
    for (std::size_t earlier = 0; earlier < step; ++earlier) rotate(column, earlier);
    const double length = std::hypot(std::abs(column[step]), std::abs(column[step + 1]));
    if (!is_usable(length)) return false;
    rotations_.push_back({column[step] / length, column[step + 1] / length});
    target_.emplace_back(0);
    rotate(column, step);
    rotate(target_, step);
    triangle_.push_back(std::move(column));
    return true;
  }

  /// The weight of each vector of the basis.
  [[nodiscard]] Scalars solve() const {
    Scalars weights(target_.begin(), target_.end() - 1);
    for (std::size_t step = weights.size(); step-- > 0;) {
      weights[step] /= triangle_[step][step];
      for (std::size_t row = 0; row < step; ++row)
        weights[row] -= weights[step] * triangle_[step][row];
    }
    return weights;
  }

 private:
  void rotate(Scalars& column, std::size_t at) const {
    const auto [c, s] = rotations_[at];
    const Scalar upper = std::conj(c) * column[at] + std::conj(s) * column[at + 1];
    column[at + 1] = c * column[at + 1] - s * column[at];
    column[at] = upper;
  }

  std::vector<Scalars> triangle_;  ///< By columns.
  std::vector<std::array<Scalar, 2>> rotations_;
  Scalars target_;
};

/// A side that has stopped gets factors of zero, and so stands still.
class Round {
 public:
  Round(VectorSpace& space, const KrylovOptions& options, std::vector<SideState>& sides)
      : space_(space), options_(options), sides_(sides) {}

  void cg() {
    constexpr Vector direction = first_spare;
    constexpr Vector image = first_spare + 1;
    std::vector<double> lefts;
    for (const SideState& side : sides_) lefts.push_back(side.left);
    space_.combine(correction, {});
    for (Scalars previous(sides_.size()); begin_iteration();) {
      const Vector z = space_.precondition(image, residual);
      const Scalars rho = z == residual ? each([&](int side) { return lefts[side] * lefts[side]; })
                                        : real_dot(residual, z);
      if (!keep_usable(rho)) return;
      const auto beta = [&](int side) {
        return previous[side] != 0.0 ? rho[side] / previous[side] : 0;
      };
      space_.combine(direction, {{each(beta), direction}, {ones(), z}});
      space_.multiply(image, direction);
      if (!advance(ratios(rho, real_dot(direction, image)), direction, image, lefts)) return;
      previous = rho;
    }
  }

  void bicgstab() {
    constexpr Vector shadow = first_spare;
    constexpr Vector direction = first_spare + 1;
    constexpr Vector image = first_spare + 2;
    constexpr Vector second_image = first_spare + 3;
    constexpr Vector spare = first_spare + 4;
    std::vector<double> lefts;
    space_.combine(correction, {});
    space_.combine(shadow, {{1, residual}});
    space_.combine(direction, {{ones(), residual}});
    for (Scalars rho = dot(shadow, residual); keep_usable(rho) && begin_iteration();) {
      const Vector y = space_.precondition(spare, direction);
      space_.multiply(image, y);
      const Scalars alpha = ratios(rho, dot(shadow, image));
      if (!advance(alpha, y, image, lefts)) return;
      const Vector z = space_.precondition(spare, residual);
      space_.multiply(second_image, z);
      const Scalars omega =
          ratios(dot(second_image, residual), real_dot(second_image, second_image));
      if (!advance(omega, z, second_image, lefts)) return;
      const Scalars next = dot(shadow, residual);
      const auto beta = [&](int side) {
        return next[side] / rho[side] * alpha[side] / omega[side];
      };
      space_.combine(direction,
                     {{each(beta), direction},
                      {ones(), residual},
                      {each([&](int side) { return -beta(side) * omega[side]; }), image}});
      rho = next;
    }
  }

  /// Preconditioned on the right, so that it minimises the residual of the system as given.
  void gmres() {
    constexpr Vector spare = first_spare;
    constexpr Vector basis = first_spare + 1;
    std::vector<Hessenberg> problems;
    for (const SideState& side : sides_) problems.emplace_back(side.left);
    space_.combine(basis, {{each([&](int side) { return 1 / sides_[side].left; }), residual}});
    for (int step = 0; step < options_.restart && begin_iteration(); ++step) {
      space_.multiply(basis + step + 1, space_.precondition(spare, basis + step));
      std::vector<Scalars> columns = orthonormalize(basis, step + 1);
      keep([&](int side) {
        return problems[side].append(std::move(columns[side])) &&
               is_short(side, problems[side].left());
      });
    }
    std::vector<VectorSpace::Term> terms;
    for (std::size_t side = 0; side < sides_.size(); ++side) {
      for (std::size_t step = 0; const Scalar weight : problems[side].solve()) {
        if (step == terms.size())
          terms.emplace_back(Scalars(sides_.size()), basis + static_cast<int>(step));
        terms[step++].factors[side] = weight;
      }
    }
    space_.combine(residual, terms);
    if (space_.precondition(correction, residual) == residual)
      space_.combine(correction, {{1, residual}});
  }

 private:
  /// What `factor(side)` gives for the running sides, and zero for the others.
  template <class Factor>
  [[nodiscard]] Scalars each(const Factor& factor) const {
    Scalars factors(sides_.size());
    for (int side = 0; side < std::ssize(sides_); ++side) {
      if (sides_[side].is_running) factors[side] = factor(side);
    }
    return factors;
  }

  [[nodiscard]] Scalars ones() const {
    return each([](int) { return 1; });
  }

  [[nodiscard]] Scalars ratios(const Scalars& a, const Scalars& b) const {
    return each([&](int side) { return a[side] / b[side]; });
  }

  /// Stops the sides of which `goes_on` is false, and tells whether any still runs.
  template <class GoesOn>
  bool keep(const GoesOn& goes_on) {
    for (int side = 0; side < std::ssize(sides_); ++side)
      sides_[side].is_running = sides_[side].is_running && goes_on(side);
    return std::ranges::any_of(sides_, &SideState::is_running);
  }

  bool keep_usable(const Scalars& divisors) {
    return keep([&](int side) { return is_usable(divisors[side]); });
  }

  /// Whether a side with this residual is short of its goal.
  bool is_short(int side, double left) {
    sides_[side].has_arrived = left <= sides_[side].goal;
    return left > sides_[side].goal;
  }

  bool begin_iteration() {
    poll_interrupt();
    return keep([&](int side) {
      if (sides_[side].iterations >= options_.max_iterations) return false;
      ++sides_[side].iterations;
      return true;
    });
  }

  /// Gives the residuals' new norms in `lefts`, and tells whether any side still runs.
  bool advance(const Scalars& steps, Vector along, Vector image, std::vector<double>& lefts) {
    if (!keep_usable(steps)) return false;
    space_.combine(correction,
                   {{1, correction}, {each([&](int side) { return steps[side]; }), along}});
    space_.combine(residual,
                   {{1, residual}, {each([&](int side) { return -steps[side]; }), image}});
    lefts = space_.norms(residual);
    return keep([&](int side) { return is_short(side, lefts[side]); });
  }

  Scalars dot(Vector a, Vector b) { return space_.dots(a, 1, b).front(); }

  Scalars real_dot(Vector a, Vector b) {
    const Scalars products = dot(a, b);
    return each([&](int side) { return products[side].real(); });
  }

  /// Makes the vector after `count` of the basis orthonormal to them, and gives its coordinates for
  /// each side.
  std::vector<Scalars> orthonormalize(Vector basis, int count) {
    const Vector last = basis + count;
    std::vector coordinates(sides_.size(), Scalars(count + 1));
    // Classical Gram-Schmidt takes one product for all vectors, and is stable when done twice.
    for (int pass = 0; pass < 2; ++pass) {
      std::vector<VectorSpace::Term> terms{{1, last}};
      for (int index = 0; const Scalars& overlaps : space_.dots(basis, count, last)) {
        for (std::size_t side = 0; side < sides_.size(); ++side)
          coordinates[side][index] += overlaps[side];
        terms.emplace_back(each([&](int side) { return -overlaps[side]; }), basis + index++);
      }
      space_.combine(last, terms);
    }
    const std::vector<double> lengths = space_.norms(last);
    for (std::size_t side = 0; side < sides_.size(); ++side)
      coordinates[side].back() = lengths[side];
    const auto inverse = [&](int side) { return is_usable(lengths[side]) ? 1 / lengths[side] : 0; };
    space_.combine(last, {{each(inverse), last}});
    return coordinates;
  }

  VectorSpace& space_;
  const KrylovOptions& options_;
  std::vector<SideState>& sides_;
};

}  // namespace

int KrylovOptions::vectors() const {
  return first_spare + (method == Krylov::cg ? 2 : method == Krylov::bicgstab ? 5 : restart + 2);
}

void run_round(VectorSpace& space, const KrylovOptions& options, std::vector<SideState>& sides) {
  Round round(space, options, sides);
  switch (options.method) {
    case Krylov::cg: return round.cg();
    case Krylov::bicgstab: return round.bicgstab();
    case Krylov::gmres: return round.gmres();
  }
}

}  // namespace syclone::sparse
