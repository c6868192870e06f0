#include "ops/solvers/preconditioners/multigrid.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "core/interrupt.hpp"
#include "ops/solvers/preconditioners/aggregation.hpp"

namespace syclone::sparse {
namespace {

/// The factors of two steps of Jacobi's method. For real eigenvalues they are Chebyshev's, over the
/// upper part of the spectrum, which the coarser level does not see.
std::array<double, 2> smoothing_factors(const Level& level, bool is_hermitian) {
  constexpr double lowest = 0.2;
  // Even if the estimate falls short, no eigenvalue up to one then grows.
  const double radius = std::max(level.radius, 1 / (1 + lowest));
  if (!is_hermitian) return {4 / (3 * radius), 4 / (3 * radius)};
  const double middle = radius * (1 + lowest) / 2;
  const double spread = radius * (1 - lowest) / 2 / std::numbers::sqrt2;
  return {1 / (middle + spread), 1 / (middle - spread)};
}

/// Turns each complex row so that its diagonal is real, and so lies on the real matrix's.
HostMatrix unwinding(const HostMatrix& a) {
  const Rows rows(a.pattern);
  const Array<double> phases(rows.count);
  Ranges(rows.count / 2).for_each([&](std::int32_t pair) {
    const std::int32_t row = 2 * pair;
    const auto found = std::ranges::lower_bound(rows[row], row);
    const double* entry = a.values.data + (found - rows.indices.begin());
    const double size =
        found != rows[row].end() && *found == row ? std::hypot(entry[0], entry[1]) : 0;
    phases[row] = size > 0 ? entry[0] / size : 1;
    phases[row + 1] = size > 0 ? entry[1] / size : 0;
  });
  const std::int32_t size = rows.count / 2;
  const Pattern diagonal =
      to_selector(tabulate(size, [](std::int32_t row) { return row; }), size).pattern;
  return to_real_matrix(
      diagonal, {std::shared_ptr<void>(std::make_shared<Tensor>(phases.tensor), phases.data),
                 DType::float64,
                 {size, 2},
                 DeviceId{}});
}

class CycleBuilder {
 public:
  CycleBuilder(Steps& steps, const MultigridOptions& options) : steps_(steps), options_(options) {}

  void add_levels(Level level) {
    constexpr std::int32_t max_dense_rows = 128;
    for (;;) {
      poll_interrupt();
      const std::int32_t rows = level.matrix.pattern.rows();
      Stage& stage = stages_.emplace_back(level.matrix.pattern.size());
      stage.x = steps_.add_vector(rows);
      // The finest level is always smoothed, which makes up for what an inverse leaves out.
      if (stages_.size() > 1 && rows <= max_dense_rows) {
        stage.inverse = steps_.add(pseudo_inverse(level.matrix, options_.epsilon));
        return;
      }
      stage.y = steps_.add_vector(rows);
      stage.matrix = steps_.add(level.matrix);
      stage.weights = steps_.add(level.weights);
      stage.factors = smoothing_factors(level, options_.is_hermitian);
      std::optional<Coarsening> next = coarsen(level, options_.strength);
      if (!next) return;
      stage.prolongator = steps_.add(next->prolongator);
      stage.restrictor = steps_.add(next->restrictor);
      stage.coarse_b = steps_.add_vector(next->restrictor.pattern.rows());
      level = std::move(next->coarse);
    }
  }

  /// Improves `x`, or starts from zero, and gives the vector that holds the result.
  int cycle(std::size_t depth, int b, int x = Steps::none) {
    const Stage& stage = stages_[depth];
    if (stage.inverse != Steps::none) return steps_.multiply(stage.x, stage.inverse, b);
    x = smooth(stage, b, x);
    if (stage.restrictor != Steps::none) {
      const int left = steps_.take({.to = stage.other(x), .b = b, .matrix = stage.matrix, .x = x});
      const int coarse_b = steps_.multiply(stage.coarse_b, stage.restrictor, left);
      int error = cycle(depth + 1, coarse_b);
      if (is_visited_twice(depth + 1)) error = cycle(depth + 1, coarse_b, error);
      steps_.take({.to = x, .base = x, .factor = -1, .matrix = stage.prolongator, .x = error});
    }
    return smooth(stage, b, x);
  }

 private:
  /// What a level has among the steps' matrices and vectors.
  struct Stage {
    explicit Stage(std::int64_t entries) : entries(entries) {}

    [[nodiscard]] int other(int vector) const { return vector == x ? y : x; }

    std::int64_t entries;
    int x = Steps::none;
    int y = Steps::none;
    int inverse = Steps::none;
    int matrix = Steps::none;
    int weights = Steps::none;
    std::array<double, 2> factors{};
    int prolongator = Steps::none;
    int restrictor = Steps::none;
    int coarse_b = Steps::none;
  };

  /// A W-cycle's iterations do not grow with the number of levels. It is taken where it is cheap.
  [[nodiscard]] bool is_visited_twice(std::size_t depth) const {
    constexpr std::int64_t min_shrinking = 4;
    return stages_[depth].inverse == Steps::none &&
           stages_[depth].entries * min_shrinking <= stages_[depth - 1].entries;
  }

  int smooth(const Stage& stage, int b, int x) {
    for (const double factor : stage.factors) {
      x = steps_.take({.to = stage.other(x),
                       .base = x,
                       .factor = factor,
                       .weights = stage.weights,
                       .b = b,
                       .matrix = x == Steps::none ? x : stage.matrix,
                       .x = x});
    }
    return x;
  }

  Steps& steps_;
  const MultigridOptions& options_;
  std::vector<Stage> stages_;
};

}  // namespace

Steps multigrid_cycle(const HostMatrix& a, const MultigridOptions& options) {
  const std::int32_t size = a.pattern.rows();
  Steps steps(size);
  Indices kinds(options.is_complex ? size : 0);
  for (std::size_t row = 1; row < kinds.size(); row += 2) kinds[row] = 1;
  HostMatrix matrix = a;
  int b = Steps::input;
  if (options.is_complex && !options.is_hermitian) {
    const HostMatrix turn = unwinding(a);
    matrix = turn * a;
    b = steps.multiply(steps.add_vector(size), steps.add(turn), b);
  }
  CycleBuilder builder(steps, options);
  builder.add_levels({matrix, std::move(kinds)});
  builder.cycle(0, b);
  return steps;
}

}  // namespace syclone::sparse
