#include "ops/solvers/iteration.hpp"

#include <algorithm>
#include <cstring>

#include "ops/elementwise/map.hpp"
#include "ops/solvers/device_vectors.hpp"

namespace syclone::ops {
namespace {

/// Multiplies vectors by a `LinearMap`.
class MapLauncher {
 public:
  MapLauncher(Emitter& emit, const LinearMap<View>& map, const Numbers& numbers,
              std::int64_t columns)
      : map_(map), parts_(numbers.is_complex ? 2 : 1) {
    if (map.pattern) multiplier_.emplace(emit, *map.pattern, numbers, columns);
  }

  void launch(HostDriver& driver, const View& x, const View& result) const {
    if (multiplier_) return multiplier_->launch(driver, map_.values, x, result);
    const std::int64_t lanes = x.shape()[1];
    const Tensor given = driver.fetch(
        x.with({{x.shape()[0], lanes / parts_, parts_}, {lanes, parts_, 1}, x.layout.offset}));
    driver.store(result, (*map_.apply)(given, map_.is_adjoint));
  }

 private:
  LinearMap<View> map_;
  std::int64_t parts_;
  std::optional<SparseMultiplier> multiplier_;
};

/// Right sides are solved in batches, each of which is a vector that follows the method's own.
struct Batches {
  [[nodiscard]] std::int64_t count() const { return ceil_div(sides, columns); }
  [[nodiscard]] int sides_of(std::int64_t batch) const {
    return to_int32(std::min(columns, sides - batch * columns));
  }

  /// As [row, batch, lane], from the vector `first` on.
  [[nodiscard]] View within(const View& vectors, std::int64_t first) const {
    const std::int64_t stride = vectors.layout.strides[0];
    return vectors.with(
        {{rows, count(), columns * parts}, {columns * parts, stride, 1}, first * stride});
  }

  void scatter(Emitter& emit, const View& given, const View& to) const {
    if (columns == 1) return copy(emit, given, to);
    const View padded = pad(emit, given, {0, 0, 0}, {0, count() * columns - sides, 0},
                            zero(emit, to.dtype), to.dtype);
    copy(emit, padded.with(Layout::dense(to.shape())), to);
  }

  /// As [row, side, part].
  [[nodiscard]] View gather(Emitter& emit, const View& from) const {
    if (columns == 1) return from;
    const View all = make_dense(emit, from, from.dtype);
    return all.with({{rows, sides, 1}, {count() * columns, 1, 1}, all.layout.offset});
  }

  std::int64_t rows;
  std::int64_t sides;
  std::int64_t parts;
  std::int64_t columns;
};

/// What the plan sets aside for a solver.
struct SolverParts {
  SolverParts(Emitter& emit, const LinearSystem& system, const View& all, std::int64_t columns,
              int max_dots)
      : system(system),
        vectors(emit, all, system.numbers, columns, max_dots),
        matrix(emit, system.matrix, system.numbers, columns),
        flag(emit.allocate(DType::int32, {})) {
    if (system.near_inverse)
      near_inverse.emplace(emit, *system.near_inverse, system.numbers, columns);
    if (system.block_jacobi && system.matrix.pattern)
      block_jacobi.emplace(emit, *system.matrix.pattern, system.numbers, *system.block_jacobi);
  }

  LinearSystem system;
  DeviceVectors vectors;
  MapLauncher matrix;
  View flag;
  std::optional<MapLauncher> near_inverse;
  std::optional<BlockJacobi> block_jacobi;
};

class DeviceSpace final : public sparse::VectorSpace {
 public:
  DeviceSpace(const SolverParts& parts, HostDriver& driver, const StepRunner* steps, int sides)
      : own_(parts), driver_(driver), steps_(steps), sides_(sides) {}

  [[nodiscard]] int sides() const override { return sides_; }

  void combine(Vector to, std::vector<Term> terms) override {
    own_.vectors.combine(driver_, sides_, to, std::move(terms));
  }

  std::vector<Scalars> dots(Vector first, int count, Vector x) override {
    return own_.vectors.dots(driver_, sides_, first, count, x, false);
  }

  std::vector<double> norms(Vector x) override {
    const std::vector<Scalars> squares = own_.vectors.dots(driver_, sides_, x, 1, x, true);
    std::vector<double> found;
    for (const Scalar square : squares.front()) found.push_back(std::sqrt(square.real()));
    return found;
  }

  void multiply(Vector to, Vector x) override {
    own_.matrix.launch(driver_, own_.vectors[x], own_.vectors[to]);
  }

  Vector precondition(Vector to, Vector x) override {
    if (steps_ != nullptr) {
      steps_->launch(driver_, own_.vectors[x], own_.vectors[to]);
    } else if (own_.near_inverse) {
      own_.near_inverse->launch(driver_, own_.vectors[x], own_.vectors[to]);
    } else if (own_.block_jacobi) {
      own_.block_jacobi->apply(driver_, own_.vectors[x], own_.vectors[to]);
    } else {
      return x;
    }
    return to;
  }

 private:
  const SolverParts& own_;
  HostDriver& driver_;
  const StepRunner* steps_;
  int sides_;
};

/// The procedure of a solve. Each batch's solutions take the place of its right sides.
struct SolveBatches {
  void operator()(HostDriver& driver) const {
    const LinearSystem& system = parts.system;
    BlockJacobi::FormatCounts formats{};
    if (parts.block_jacobi) formats = parts.block_jacobi->set_up(driver, system.matrix.values);
    auto prepared = system.built ? system.built->borrow(driver, system.matrix.values,
                                                        batches.columns, parts.flag)
                                 : nullptr;
    const sparse::Outcome outcome =
        solve_all(driver, prepared && prepared->runner ? &*prepared->runner : nullptr);
    if (prepared) system.built->give_back(std::move(prepared));
    if (!outcome.failure.empty())
      throw ConvergenceError(
          outcome.failure, std::make_shared<LastIterate>(read_solutions(driver), outcome.iterations,
                                                         outcome.residuals));
    driver.write(solved.iterations, &outcome.iterations);
    driver.write(solved.residuals, outcome.residuals.data());
    driver.write(solved.counts, formats.data());
  }

  sparse::Outcome solve_all(HostDriver& driver, const StepRunner* steps) const {
    sparse::Outcome all;
    for (int batch = 0; batch < batches.count(); ++batch) {
      const int own = options.vectors() + batch;
      DeviceSpace space(parts, driver, steps, batches.sides_of(batch));
      space.combine(sparse::right_side, {{1, own}});
      if (has_guess) space.combine(sparse::solution, {{1, own + to_int32(batches.count())}});
      const sparse::Outcome outcome = sparse::solve(space, options, has_guess);
      space.combine(own, {{1, sparse::solution}});
      all.iterations = std::max(all.iterations, outcome.iterations);
      all.residuals.insert(all.residuals.end(), outcome.residuals.begin(), outcome.residuals.end());
      if (all.failure.empty()) all.failure = outcome.failure;
    }
    return all;
  }

  Tensor read_solutions(HostDriver& driver) const {
    const DType dtype = parts.system.numbers.storage;
    const std::int64_t bytes = batches.parts * size_of(dtype);
    Tensor x = Tensor::empty(dtype, {batches.rows, batches.sides, batches.parts});
    std::vector<std::byte> one(batches.rows * batches.columns * bytes);
    for (int batch = 0; batch < batches.count(); ++batch) {
      driver.read(parts.vectors[options.vectors() + batch], one.data());
      for (std::int64_t row = 0; row < batches.rows; ++row) {
        std::memcpy(x.data<std::byte>() + (row * batches.sides + batch * batches.columns) * bytes,
                    &one[row * batches.columns * bytes], batches.sides_of(batch) * bytes);
      }
    }
    return x;
  }

  SolverParts parts;
  sparse::KrylovOptions options;
  Batches batches;
  bool has_guess;
  SolvedViews solved;
};

}  // namespace

SolvedViews iterate(Emitter& emit, const LinearSystem& system, const sparse::KrylovOptions& options,
                    const View& b, const std::optional<View>& guess) {
  const DType dtype = system.numbers.storage;
  const std::int64_t first = options.vectors();
  const Batches batches{
      b.shape()[0], b.shape()[1], b.shape()[2],
      DeviceVectors::choose_columns(system.numbers, b.shape()[0], b.shape()[1], options.vectors())};
  const std::int64_t length = batches.rows * batches.columns * batches.parts;
  View vectors = emit.allocate(dtype, {first + batches.count() * (guess ? 2 : 1) + 1,
                                       DeviceVectors::stride_for(dtype, length)});
  vectors.layout.shape[1] = length;
  SolvedViews solved{batches.within(vectors, first), emit.allocate(DType::int64, {}),
                     emit.allocate(DType::float64, {batches.sides}),
                     emit.allocate(DType::int64, {block_formats})};
  batches.scatter(emit, b, solved.x);
  if (guess) batches.scatter(emit, *guess, batches.within(vectors, first + batches.count()));

  std::vector touched{vectors, solved.iterations, solved.residuals, solved.counts};
  if (system.matrix.pattern) touched.push_back(system.matrix.values);
  if (system.near_inverse && system.near_inverse->pattern)
    touched.push_back(system.near_inverse->values);
  emit.drive_from_host(touched, [&]() -> Procedure {
    const int max_dots = options.method == sparse::Krylov::gmres ? options.restart : 1;
    return SolveBatches{{emit, system, vectors, batches.columns, max_dots},
                        options,
                        batches,
                        guess.has_value(),
                        solved};
  });
  solved.x = batches.gather(emit, solved.x);
  return solved;
}

}  // namespace syclone::ops
