#pragma once

#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"

namespace syclone::portable {

/// Swaps the row `step` with the one below it that has the largest entry in that column, and gives
/// that one. Earlier columns stay as they are.
template <class T>
std::int64_t raise_pivot(T* matrix, std::int64_t size, std::int64_t step) {
  std::int64_t pivot = step;
  for (std::int64_t row = step + 1; row < size; ++row) {
    if (math::fabs(matrix[row * size + step]) > math::fabs(matrix[pivot * size + step]))
      pivot = row;
  }
  for (std::int64_t column = step; column < size; ++column)
    std::swap(matrix[step * size + column], matrix[pivot * size + column]);
  return pivot;
}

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
      const std::int64_t pivot = raise_pivot(row(0), size, step);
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

/// Gauss-Jordan elimination, in the same way.
template <class T>
struct Inverse {
  T* matrices;
  T* inverses;
  std::int64_t size;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    T* const a = matrices + index * size * size;
    T* const b = inverses + index * size * size;
    for (std::int64_t at = 0; at < size * size; ++at) b[at] = at % (size + 1) == 0 ? 1 : 0;
    for (std::int64_t step = 0; step < size; ++step) {
      const std::int64_t pivot = raise_pivot(a, size, step);
      const T lead = a[step * size + step];
      for (std::int64_t column = 0; column < size; ++column) {
        std::swap(b[step * size + column], b[pivot * size + column]);
        a[step * size + column] /= lead;
        b[step * size + column] /= lead;
      }
      for (std::int64_t row = 0; row < size; ++row) {
        const T factor = a[row * size + step];
        for (std::int64_t column = 0; row != step && column < size; ++column) {
          if (column > step) a[row * size + column] -= factor * a[step * size + column];
          b[row * size + column] -= factor * b[step * size + column];
        }
      }
    }
  }
};

using elimination_kernels =
    KernelList<Determinant<float>, Determinant<double>, Inverse<float>, Inverse<double>>;

}  // namespace syclone::portable
