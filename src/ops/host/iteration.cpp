#include "ops/host/iteration.hpp"

#include <algorithm>

#include "ops/elementwise/map.hpp"
#include "ops/reduce/dots.hpp"

namespace syclone::ops {
namespace {

/// What the plan sets aside for a solver.
struct Workspace {
  Workspace(Emitter& emit, const LinearSystem& system, const View& vectors, int max_dots)
      : system(system),
        vectors(vectors),
        sums(emit.allocate(DType::float64, {2, max_dots})),
        dots(emit, max_dots, vectors.shape()[1], DType::float64),
        matrix(emit, system.matrix.pattern, system.numbers, 1) {
    if (system.preconditioner)
      preconditioner.emplace(emit, system.preconditioner->pattern, system.numbers, 1);
    if (system.block_jacobi)
      block_jacobi.emplace(emit, system.matrix.pattern, system.numbers, *system.block_jacobi);
  }

  LinearSystem system;
  View vectors;  ///< Rows of real numbers, with room for whole runs. The last one is spare.
  View sums;
  DotsLauncher dots;
  SparseMultiplier matrix;
  std::optional<SparseMultiplier> preconditioner;
  std::optional<BlockJacobi> block_jacobi;
};

class DeviceSpace final : public sparse::VectorSpace {
 public:
  DeviceSpace(const Workspace& workspace, HostDriver& driver) : own_(workspace), driver_(driver) {}

  void combine(Vector to, const std::vector<Term>& terms) override {
    visit_wide(own_.vectors.dtype, [&]<class T>(T) {
      if (is_complex()) {
        combine<Complex<T>>(to, terms, [](Scalar x) { return Complex<T>(x.real(), x.imag()); });
      } else {
        combine<T>(to, terms, [](Scalar x) { return static_cast<T>(x.real()); });
      }
    });
  }

  std::vector<Scalar> dots(Vector first, int count, Vector x) override {
    launch_dots(first, count, x, 0);
    if (is_complex()) {
      // The imaginary part of a product is the real part of that with -ix.
      const auto spare = static_cast<Vector>(own_.vectors.shape()[0] - 1);
      combine(spare, {{{0, -1}, x}});
      launch_dots(first, count, spare, count);
    }
    const std::vector<double> sums = read_sums(is_complex() ? 2 * count : count);
    std::vector<Scalar> products;
    for (int index = 0; index < count; ++index)
      products.emplace_back(sums[index], is_complex() ? sums[count + index] : 0);
    return products;
  }

  double norm(Vector x) override {
    launch_dots(x, 1, x, 0);
    return std::sqrt(read_sums(1).front());
  }

  void multiply(Vector to, Vector x) override {
    own_.matrix.launch(driver_, own_.system.matrix.values, rows(x), rows(to));
  }

  Vector precondition(Vector to, Vector x) override {
    if (own_.preconditioner)
      own_.preconditioner->launch(driver_, own_.system.preconditioner->values, rows(x), rows(to));
    if (own_.block_jacobi) own_.block_jacobi->apply(driver_, rows(x), rows(to));
    return own_.preconditioner || own_.block_jacobi ? to : x;
  }

 private:
  [[nodiscard]] bool is_complex() const { return own_.system.numbers.is_complex; }

  [[nodiscard]] View rows(Vector first, int count = 1) const {
    return own_.vectors.with(own_.vectors.layout.sliced(0, first, count));
  }

  [[nodiscard]] View sums(int first, int count) const {
    return own_.sums.with({{count}, {1}, first});
  }

  void launch_dots(Vector first, int count, Vector x, int first_sum) {
    own_.dots.launch(driver_, rows(first, count), rows(x), sums(first_sum, count));
  }

  std::vector<double> read_sums(int count) {
    std::vector<double> found(count);
    driver_.read(sums(0, count), found.data());
    return found;
  }

  template <class T, class Convert>
  void combine(Vector to, std::vector<Term> terms, const Convert& convert) {
    using Kernel = portable::Combine<T>;
    const auto runs =
        ceil_div<std::int64_t>(own_.vectors.shape()[1] * size_of(own_.vectors.dtype), vector_bytes);
    for (auto next = terms.begin();; *--next = {1, to}) {
      driver_.launch([&](Binder& bind) {
        Kernel kernel{.result = bind.write(rows(to)).as<typename Kernel::Lanes>(),
                      .count = static_cast<std::uint32_t>(runs)};
        for (; next != terms.end() && kernel.terms < Kernel::max_terms; ++next, ++kernel.terms) {
          kernel.factors[kernel.terms] = convert(next->factor);
          kernel.vectors[kernel.terms] = bind.read(rows(next->vector)).as<typename Kernel::Lanes>();
        }
        return kernel;
      });
      if (next == terms.end()) return;
    }
  }

  const Workspace& own_;
  HostDriver& driver_;
};

}  // namespace

SolvedViews iterate(Emitter& emit, const LinearSystem& system, const sparse::KrylovOptions& options,
                    const View& b) {
  const std::int64_t sides = b.shape()[1];
  const std::int64_t parts = b.shape()[2];
  const std::int64_t length = b.shape()[0] * parts;
  // Vectors that lie a multiple of a page apart would compete for a cache's sets.
  const std::int64_t line = 256 / size_of(b.dtype);
  const std::int64_t stride = (ceil_div(length, line) | 1) * line;
  const int first_side = options.vectors();
  View vectors = emit.allocate(system.numbers.storage, {first_side + sides + 1, stride});
  vectors.layout.shape[1] = length;
  const SolvedViews solved{vectors.with({b.shape(), {parts, stride, 1}, first_side * stride}),
                           emit.allocate(DType::int64, {}),
                           emit.allocate(DType::int64, {block_formats})};
  copy(emit, b, solved.x);

  std::vector touched{vectors, solved.iterations, solved.formats, system.matrix.values};
  if (system.preconditioner) touched.push_back(system.preconditioner->values);
  emit.drive_from_host(touched, [&]() -> Procedure {
    const int max_dots = options.method == sparse::Krylov::gmres ? options.restart : 1;
    return [=, workspace = Workspace(emit, system, vectors, max_dots)](HostDriver& driver) {
      BlockJacobi::FormatCounts formats{};
      if (workspace.block_jacobi)
        formats = workspace.block_jacobi->set_up(driver, system.matrix.values);
      DeviceSpace space(workspace, driver);
      std::int64_t iterations = 0;
      for (int side = first_side; side < first_side + sides; ++side) {
        space.combine(sparse::right_side, {{1, side}});
        iterations = std::max(iterations, sparse::solve(space, options));
        space.combine(side, {{1, sparse::solution}});
      }
      driver.write(solved.iterations, &iterations);
      driver.write(solved.formats, formats.data());
    };
  });
  return solved;
}

}  // namespace syclone::ops
