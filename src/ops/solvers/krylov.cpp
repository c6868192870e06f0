// When a solve is over: it judges each right side by its true residual, between a method's rounds.
#include "ops/solvers/krylov.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/error.hpp"
#include "ops/solvers/methods.hpp"

namespace syclone::sparse {
namespace {

bool are_finite(const std::vector<double>& numbers) {
  return std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); });
}

class Solver {
 public:
  using Scalars = VectorSpace::Scalars;

  Solver(VectorSpace& space, const KrylovOptions& options)
      : space_(space), options_(options), sides_(space.sides()), histories_(space.sides()) {}

  Outcome run(bool has_guess) {
    const std::vector<Scalars> scales = normalize(has_guess);
    if (has_guess) {
      take_guess();
    } else {
      space_.combine(solution, {});
      space_.combine(residual, {{1, right_side}});
    }
    while (judge()) {
      Scalars moved(sides_.size());
      for (std::size_t side = 0; side < sides_.size(); ++side)
        moved[side] = sides_[side].is_running ? 1 : 0;
      run_round(space_, options_, sides_);
      // Summed on its own, a correction rounds the solution once and not in each iteration.
      space_.combine(solution, {{1, solution}, {moved, correction}});
      compute_residual();
    }
    for (const Scalars& scale : scales) space_.combine(solution, {{scale, solution}});
    for (std::size_t side = 0; side < sides_.size(); ++side) {
      outcome_.iterations = std::max(outcome_.iterations, sides_[side].iterations);
      outcome_.residuals.push_back(relative_residual(side));
    }
    return outcome_;
  }

 private:
  struct History {
    double least = std::numeric_limits<double>::infinity();
    int idle_rounds = 0;
    bool is_over = false;
  };

  /// What rounding alone does to a residual.
  struct Noise {
    double size = 0;
    bool is_harmless = false;  ///< What it can do to the solution is small beside that.
  };

  /// Brings the right sides' norms near one, so that no square leaves the range of its type, and
  /// gives the exact factors that undo this.
  std::vector<Scalars> normalize(bool has_guess) {
    constexpr int max_exponent = 100;  // A float holds the factor.
    constexpr int max_rounds = 12;
    if (has_guess) {
      space_.combine(residual, {{1, solution}, {-1, solution}});
      require(are_finite(space_.norms(residual)), "x0 has an infinity or a NaN");
    }
    std::vector<Scalars> scales;
    sizes_ = space_.norms(right_side);
    for (bool is_far = true; is_far && scales.size() < max_rounds;) {
      is_far = false;
      Scalars factors;
      Scalars& inverses = scales.emplace_back();
      for (const double size : sizes_) {
        const int exponent = std::clamp(std::ilogb(size), -max_exponent, max_exponent);
        factors.emplace_back(std::ldexp(1, -exponent));
        inverses.emplace_back(std::ldexp(1, exponent));
        is_far = is_far || std::abs(exponent) == max_exponent;
      }
      space_.combine(right_side, {{factors, right_side}});
      if (has_guess) space_.combine(solution, {{factors, solution}});
      sizes_ = space_.norms(right_side);
    }
    require(are_finite(sizes_), "the right side has an infinity or a NaN");
    for (std::size_t side = 0; side < sides_.size(); ++side)
      sides_[side].goal = options_.tolerance * sizes_[side];
    return scales;
  }

  /// Zero takes the place of a guess that is out of all proportion to its right side.
  void take_guess() {
    constexpr double max_residual = 1e6;
    compute_residual();
    Scalars kept;
    for (const double left : space_.norms(residual))
      kept.emplace_back(left < max_residual * sizes_[kept.size()] ? 1 : 0);
    if (std::ranges::count(kept, 0.0) == 0) return;
    space_.combine(solution, {{kept, solution}});
    compute_residual();
  }

  void compute_residual() {
    space_.multiply(residual, solution);
    space_.combine(residual, {{-1, residual}, {1, right_side}});
  }

  [[nodiscard]] double relative_residual(std::size_t side) const {
    return sizes_[side] == 0 ? 0 : sides_[side].left / sizes_[side];
  }

  /// Multiples of the solution round in other ways, so their residuals show how far rounding
  /// decides it. For a singular matrix the solution grows until that is as much as the right side
  /// has along it, and the residual may then vanish by chance.
  const Noise& noise(std::size_t side) {
    constexpr double max_share = 0.1;
    if (!noises_.empty()) return noises_[side];
    noises_.resize(sides_.size());
    for (const double factor : {std::numbers::ln2, std::numbers::inv_sqrt3}) {
      space_.combine(first_spare, {{factor, solution}});
      space_.multiply(correction, first_spare);
      space_.combine(correction, {{-1 / factor, correction}, {1, right_side}, {-1, residual}});
      for (auto noise = noises_.begin(); const double size : space_.norms(correction)) {
        if (!(size <= noise->size)) noise->size = size;
        ++noise;
      }
    }
    const std::vector<double> lengths = space_.norms(solution);
    const Scalars overlaps = space_.dots(solution, 1, right_side).front();
    for (std::size_t each = 0; each < sides_.size(); ++each)
      noises_[each].is_harmless =
          noises_[each].size * lengths[each] <= max_share * std::abs(overlaps[each]);
    return noises_[side];
  }

  /// Starts the sides that need another round, and tells whether there are any.
  bool judge() {
    const std::vector<double> lefts = space_.norms(residual);
    noises_.clear();
    for (std::size_t side = 0; side < sides_.size(); ++side) {
      History& history = histories_[side];
      sides_[side].left = lefts[side];
      history.idle_rounds = lefts[side] < history.least ? 0 : history.idle_rounds + 1;
      history.least = std::min(history.least, lefts[side]);
      history.is_over = history.is_over || has_converged(side) || gives_up(side);
      sides_[side].is_running = !history.is_over;
      sides_[side].has_arrived = false;
    }
    return std::ranges::any_of(sides_, &SideState::is_running);
  }

  bool has_converged(std::size_t side) {
    constexpr double least_noise = 0.01;
    constexpr double max_noises = 4;
    const SideState& state = sides_[side];
    if (state.left <= state.goal) {
      require(
          !options_.probes || noise(side).size <= std::max(least_noise * sizes_[side], state.goal),
          "the matrix is singular to working precision: rounding decides the residual of ",
          options_.method);
      return true;
    }
    return options_.accepts_rounding && (state.has_arrived || histories_[side].idle_rounds > 0) &&
           std::isfinite(state.left) && noise(side).is_harmless &&
           state.left <= max_noises * noise(side).size;
  }

  bool gives_up(std::size_t side) {
    constexpr int patience = 3;
    const SideState& state = sides_[side];
    const std::string_view how = state.iterations >= options_.max_iterations ? "did not converge"
                                 : !std::isfinite(state.left)                ? "broke down"
                                 : histories_[side].idle_rounds == patience  ? "stalled"
                                                                             : "";
    if (!how.empty() && outcome_.failure.empty()) {
      outcome_.failure =
          concat(options_.method, " ", how, ": after ", state.iterations,
                 " iterations the relative residual is ", significant(relative_residual(side), 2),
                 ", and the tolerance ", significant(options_.tolerance, 2));
    }
    return !how.empty();
  }

  VectorSpace& space_;
  const KrylovOptions& options_;
  std::vector<double> sizes_;  ///< Of the right sides.
  std::vector<SideState> sides_;
  std::vector<History> histories_;
  std::vector<Noise> noises_;  ///< Of the present solutions, or else empty.
  Outcome outcome_;
};

}  // namespace

std::string_view to_string(Krylov method) {
  return std::array{"CG", "BiCGStab", "GMRES"}.at(static_cast<std::size_t>(method));
}

Outcome solve(VectorSpace& space, const KrylovOptions& options, bool has_guess) {
  return Solver(space, options).run(has_guess);
}

}  // namespace syclone::sparse
