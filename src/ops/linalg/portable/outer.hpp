#pragma once

#include <cstdint>

#include "ops/kernels/outer.hpp"

namespace syclone::portable {

template <class T>
struct Outer {
  OuterProblem problem;
  std::uint32_t count = problem.splits() * problem.batches * problem.m * problem.columns();

  void operator()(std::uint32_t index) const {
    const OuterProblem& p = problem;
    const std::uint32_t line = index / p.columns();
    const std::uint32_t batch = line / p.m % p.batches;
    const std::int64_t first = std::int64_t{line / p.m / p.batches} * p.split_rows;
    const Window::Point shift = p.window.shift(index % p.columns() / p.n);
    const std::int64_t a_column = p.a_batch(batch) + static_cast<std::int64_t>(line % p.m);
    const std::int64_t b_column = p.b_batch(batch) + static_cast<std::int64_t>(index % p.n);
    T sum = 0;
    for (std::int64_t row = first; row < first + p.split_rows && row < p.rows; ++row) {
      const std::int64_t pixel = p.windowed ? p.window.pixel(p.window.origin(row), shift) : row;
      if (pixel >= 0)
        sum += p.a.load<T>(a_column + row * p.a_row_stride) *
               p.b.load<T>(b_column + pixel * p.b_row_stride);
    }
    p.c.store(index, sum * p.scale);
  }
};

using outer_kernels = KernelList<Outer<float>, Outer<double>>;

}  // namespace syclone::portable
