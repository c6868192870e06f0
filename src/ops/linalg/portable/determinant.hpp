#pragma once

#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"

namespace syclone::portable {

/// Gaussian elimination with partial pivoting, which overwrites the matrices. An index is a matrix.
template <class T>
struct Determinant {
  T* matrices;
  Sink output;
  std::int64_t size;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto row = [&](std::int64_t number) { return matrices + (index * size + number) * size; };
    T product = 1;
    for (std::int64_t step = 0; step < size; ++step) {
      std::int64_t pivot = step;
      for (std::int64_t other = step + 1; other < size; ++other) {
        if (math::fabs(row(other)[step]) > math::fabs(row(pivot)[step])) pivot = other;
      }
      for (std::int64_t column = step; column < size; ++column)
        std::swap(row(step)[column], row(pivot)[column]);
      product *= pivot == step ? row(step)[step] : -row(step)[step];
      for (std::int64_t other = step + 1; other < size && row(step)[step] != 0; ++other) {
        const T factor = row(other)[step] / row(step)[step];
        for (std::int64_t column = step + 1; column < size; ++column)
          row(other)[column] -= factor * row(step)[column];
      }
    }
    output.store(index, product);
  }
};

using determinant_kernels = KernelList<Determinant<float>, Determinant<double>>;

}  // namespace syclone::portable
