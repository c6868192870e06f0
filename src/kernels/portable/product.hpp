#pragma once

#include <cstdint>

#include "kernels/product.hpp"

namespace syclone::portable {

template <class T>
struct Product : ProductProblem {
  std::uint32_t count = batches * m * n;

  void operator()(std::uint32_t index) const {
    const auto column = static_cast<std::int32_t>(index % n);
    const auto row = static_cast<std::int32_t>(index / n % m);
    const auto batch = static_cast<std::int32_t>(index / n / m);
    const std::int32_t b_row = b_batch(batch) + column * b_row_stride;
    T sum{};
    for (std::int32_t tap = 0; tap < window.taps(); ++tap) {
      const std::int32_t pixel =
          windowed ? window.pixel(window.origin(row), window.shift(tap)) : row;
      if (pixel < 0) continue;
      const std::int32_t a_row = a_batch(batch) + pixel * a_row_stride;
      for (std::int32_t step = 0; step < depth; ++step) {
        sum += a.load<T>(a_row + step) * b.load<T>(b_row + tap * depth + step);
      }
    }
    const std::int32_t position = batch * c_batch_stride + row * c_row_stride + column;
    c.store(position, epilogue(sum, batch * bias_batch_stride + column, position));
  }
};

/// Unsigned sums wrap to the right bits for signed factors too.
using product_kernels = KernelList<Product<float>, Product<double>, Product<std::uint64_t>>;

}  // namespace syclone::portable
