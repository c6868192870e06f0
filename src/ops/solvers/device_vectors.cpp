#include "ops/solvers/device_vectors.hpp"

#include <algorithm>

#include "ops/elementwise/map.hpp"
#include "ops/solvers/portable/vectors.hpp"
#include "ops/sparse/portable/solvers.hpp"

namespace syclone::ops {
namespace {

constexpr int terms_per_launch = portable::Combine<float>::max_terms;
static_assert(terms_per_launch == portable::CombineColumns<float>::max_terms);

}  // namespace

std::int64_t DeviceVectors::choose_columns(const Numbers& numbers, std::int64_t rows,
                                           std::int64_t sides, int count) {
  constexpr std::int64_t max_columns = 128;
  constexpr std::int64_t max_bytes = 1 << 30;
  const std::int64_t run = vector_bytes / size_of(numbers.storage);
  const std::int64_t runs = std::min(max_columns / run, max_bytes / (rows * count * vector_bytes));
  if (sides == 1 || numbers.is_complex || runs == 0) return 1;
  return round_up(ceil_div(sides, ceil_div(sides, runs * run)), run);
}

std::int64_t DeviceVectors::stride_for(DType dtype, std::int64_t length) {
  // Vectors that lie a multiple of a page apart would compete for a cache's sets.
  const std::int64_t line = 256 / size_of(dtype);
  return (ceil_div(length, line) | 1) * line;
}

DeviceVectors::DeviceVectors(Emitter& emit, const View& vectors, const Numbers& numbers,
                             std::int64_t columns, int max_dots)
    : vectors_(vectors),
      is_complex_(numbers.is_complex),
      columns_(columns),
      parts_(columns == 1 ? 0
                          : ceil_div<std::int64_t>(vectors.shape()[1] / columns,
                                                   portable::ColumnDots<float>::part_rows)),
      factors_(emit.allocate(vectors.dtype, {terms_per_launch, columns})),
      partial_sums_(emit.allocate(DType::float64, {max_dots * columns, parts_})),
      sums_(emit.allocate(DType::float64, {2 * columns, max_dots})),
      dots_(emit, max_dots * columns, columns == 1 ? vectors.shape()[1] : parts_, DType::float64) {}

View DeviceVectors::rows(Vector first, int count) const {
  return vectors_.with(vectors_.layout.sliced(0, first, count));
}

View DeviceVectors::operator[](Vector vector) const {
  const std::int64_t lanes = is_complex_ ? 2 : columns_;
  return vectors_.with(
      {{vectors_.shape()[1] / lanes, lanes}, {lanes, 1}, rows(vector).layout.offset});
}

std::uint32_t DeviceVectors::runs() const {
  return static_cast<std::uint32_t>(
      ceil_div<std::int64_t>(vectors_.shape()[1] * size_of(vectors_.dtype), vector_bytes));
}

template <class T>
void DeviceVectors::combine_single(HostDriver& driver, Vector to,
                                   std::span<const Term> terms) const {
  using Kernel = portable::Combine<T>;
  driver.launch([&](Binder& bind) {
    Kernel kernel{.result = bind.write(rows(to)).as<typename Kernel::Lanes>(), .count = runs()};
    for (const Term& term : terms) {
      const std::complex<double> factor = term.factor(0);
      if constexpr (std::is_floating_point_v<T>) {
        kernel.factors[kernel.terms] = static_cast<T>(factor.real());
      } else {
        kernel.factors[kernel.terms] = T(factor.real(), factor.imag());
      }
      kernel.vectors[kernel.terms++] = bind.read(rows(term.vector)).as<typename Kernel::Lanes>();
    }
    return kernel;
  });
}

template <class T>
void DeviceVectors::combine_columns(HostDriver& driver, int sides, Vector to,
                                    std::span<const Term> terms) const {
  using Kernel = portable::CombineColumns<T>;
  using Lanes = Kernel::Lanes;
  std::vector<T> factors(factors_.layout.size());
  for (std::size_t term = 0; term < terms.size(); ++term) {
    for (int side = 0; side < sides; ++side)
      factors[term * columns_ + side] = static_cast<T>(terms[term].factor(side).real());
  }
  driver.write(factors_, factors.data());
  driver.launch([&](Binder& bind) {
    Kernel kernel{.factors = bind.read(factors_).as<Lanes>(),
                  .result = bind.write(rows(to)).as<Lanes>(),
                  .runs = Divisor(columns_ / Kernel::width),
                  .count = runs()};
    for (const Term& term : terms)
      kernel.vectors[kernel.terms++] = bind.read(rows(term.vector)).as<Lanes>();
    return kernel;
  });
}

void DeviceVectors::combine(HostDriver& driver, int sides, Vector to,
                            std::vector<Term> terms) const {
  std::erase_if(terms, [](const Term& term) {
    return std::ranges::count(term.factors, 0.0) == std::ssize(term.factors);
  });
  for (std::span rest(terms);; rest.front() = {1, to}) {
    const auto taken = rest.first(std::min<std::size_t>(rest.size(), terms_per_launch));
    const bool is_uniform =
        std::ranges::all_of(taken, [](const Term& term) { return term.factors.size() == 1; });
    visit_wide(vectors_.dtype, [&]<class T>(T) {
      if (is_complex_) return combine_single<Complex<T>>(driver, to, taken);
      is_uniform ? combine_single<T>(driver, to, taken)
                 : combine_columns<T>(driver, sides, to, taken);
    });
    if (taken.size() == rest.size()) return;
    rest = rest.subspan(terms_per_launch - 1);
  }
}

void DeviceVectors::launch_dots(HostDriver& driver, Vector first, int count, Vector x,
                                std::int64_t first_sum) const {
  const View sums = sums_.with({{count * columns_}, {1}, first_sum});
  if (columns_ == 1) return dots_.launch(driver, rows(first, count), rows(x), sums);
  visit_wide(vectors_.dtype, [&]<class T>(T) {
    using Kernel = portable::ColumnDots<T>;
    using Lanes = Kernel::Lanes;
    const std::int64_t runs = columns_ / Kernel::width;
    driver.launch([&](Binder& bind) {
      return Kernel{bind.read(rows(first, count)).as<Lanes>(),
                    bind.read(rows(x)).as<Lanes>(),
                    bind.write(partial_sums_).as<double>(),
                    vectors_.layout.strides[0] / Kernel::width,
                    to_int32(vectors_.shape()[1] / columns_),
                    !driver.target().prefers().takes_long_runs,
                    Divisor(runs),
                    Divisor(parts_),
                    static_cast<std::uint32_t>(count * parts_ * runs)};
    });
  });
  dots_.launch(driver, partial_sums_.with(partial_sums_.layout.sliced(0, 0, count * columns_)),
               std::nullopt, sums);
}

auto DeviceVectors::dots(HostDriver& driver, int sides, Vector first, int count, Vector x,
                         bool are_real) const -> std::vector<Scalars> {
  const bool has_imaginary = is_complex_ && !are_real;
  launch_dots(driver, first, count, x, 0);
  if (has_imaginary) {
    // The imaginary part of a product is the real part of that with -ix.
    const auto spare = static_cast<Vector>(vectors_.shape()[0] - 1);
    combine(driver, sides, spare, {{std::complex<double>(0, -1), x}});
    launch_dots(driver, first, count, spare, count);
  }
  std::vector<double> sums(count * (has_imaginary ? 2 : columns_));
  driver.read(sums_.with({{std::ssize(sums)}, {1}, 0}), sums.data());
  std::vector<Scalars> products(count);
  for (int index = 0; index < count; ++index) {
    for (int side = 0; side < sides; ++side)
      products[index].emplace_back(sums[index * columns_ + side],
                                   has_imaginary ? sums[count + index] : 0);
  }
  return products;
}

}  // namespace syclone::ops
