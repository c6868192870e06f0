#pragma once

#include <cstdint>

#include "ops/kernels/math.hpp"
#include "ops/kernels/strided.hpp"

namespace syclone::portable {

template <class T>
struct StridedProduct {
  StridedProblem<T> problem;
  std::uint32_t count = problem.batches * problem.m * problem.n;

  void operator()(std::uint32_t index) const {
    const StridedProblem<T>& p = problem;
    const std::uint32_t column = index % p.n;
    const std::uint32_t row = index / p.n % p.m;
    const std::uint32_t batch = index / p.n / p.m;
    const auto a = p.a[batch].from(row, 0);
    const auto b = p.b[batch].from(0, column);
    T sum = 0;
#pragma GCC unroll 8
    for (std::int32_t k = 0; k < p.depth; ++k) sum += a(0, k) * b(k, 0);
    T& result = p.c[batch](row, column);
    result = p.scale * sum + (p.accumulates ? result : 0);
  }
};

/// Replaces the lower triangle of small matrices with its Cholesky factor. An index is a matrix.
template <class T>
struct FactorBlock {
  StridedBatch<T> matrices;
  std::int32_t size;
  std::int32_t* fault_flag;
  std::int32_t fault;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const StridedMatrix<T> l = matrices[index];
    for (std::int32_t column = 0; column < size; ++column) {
      for (std::int32_t row = column; row < size; ++row) {
        T rest = l(row, column);
        for (std::int32_t k = 0; k < column; ++k) rest -= l(row, k) * l(column, k);
        if (row == column && !(rest > 0)) raise_flag(fault_flag, fault);
        l(row, column) = row == column ? square_root(rest) : rest / l(column, column);
      }
    }
  }
};

/// Solves with small lower triangles, in place. An index is a right side, which is a row.
template <class T>
struct SolveBlock {
  StridedBatch<const T> triangles;
  StridedBatch<T> sides;
  std::int32_t size;
  std::uint32_t sides_per_triangle;
  bool unit_diagonal;
  std::int32_t* fault_flag;
  std::int32_t fault;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto l = triangles[index / sides_per_triangle];
    const auto x = sides[index / sides_per_triangle].from(index % sides_per_triangle, 0);
    for (std::int32_t row = 0; row < size; ++row) {
      T rest = x(0, row);
      for (std::int32_t k = 0; k < row; ++k) rest -= l(row, k) * x(0, k);
      const T pivot = unit_diagonal ? 1 : l(row, row);
      if (pivot == 0) raise_flag(fault_flag, fault);
      x(0, row) = rest / pivot;
    }
  }
};

/// Makes dense square matrices triangular or symmetric. An index is an element.
template <class T>
struct FillUpper {
  T* matrices;
  Divisor size;
  bool mirrors;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t rest = index;
    const std::int32_t column = size.peel(rest);
    const std::int32_t above = column - size.peel(rest);
    if (above > 0) matrices[index] = mirrors ? matrices[index + above * (size.value() - 1)] : 0;
  }
};

using strided_kernels = KernelList<StridedProduct<float>, StridedProduct<double>,
                                   FactorBlock<float>, FactorBlock<double>, SolveBlock<float>,
                                   SolveBlock<double>, FillUpper<float>, FillUpper<double>>;

}  // namespace syclone::portable
