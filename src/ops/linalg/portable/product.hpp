#pragma once

#include <cstdint>

#include "ops/kernels/product.hpp"

namespace syclone::portable {

template <class T>
struct Product {
  ProductProblem problem;
  std::uint32_t count = problem.batches * problem.m * problem.n;

  void operator()(std::uint32_t index) const {
    const ProductProblem& p = problem;
    const auto column = static_cast<std::int32_t>(index % p.n);
    const auto row = static_cast<std::int32_t>(index / p.n % p.m);
    const auto batch = static_cast<std::int32_t>(index / p.n / p.m);
    const std::int32_t b_row = p.b_batch(batch) + column * p.b_row_stride;
    T sum{};
    for (std::int32_t tap = 0; tap < p.window.taps(); ++tap) {
      const std::int32_t pixel =
          p.windowed ? p.window.pixel(p.window.origin(row), p.window.shift(tap)) : row;
      if (pixel < 0) continue;
      const std::int32_t a_row = p.a_batch(batch) + pixel * p.a_row_stride;
      for (std::int32_t step = 0; step < p.depth; ++step) {
        sum += p.a.load<T>(a_row + step) * p.b.load<T>(b_row + tap * p.depth + step);
      }
    }
    const std::int32_t position = batch * p.c_batch_stride + row * p.c_row_stride + column;
    p.c.store(position, p.epilogue(sum, batch * p.bias_batch_stride + column, position));
  }
};

/// Unsigned sums wrap to the right bits for signed factors too.
using product_kernels = KernelList<Product<float>, Product<double>, Product<std::uint64_t>>;

}  // namespace syclone::portable
