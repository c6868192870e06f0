// What iterative solvers do with vectors that hold several columns, as [row, column].
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"
#include "ops/kernels/run.hpp"
#include "ops/kernels/sparse.hpp"

namespace syclone::portable {

/// A linear combination in which each column has factors of its own. A factor of zero hides even a
/// NaN. An index is a run of a row.
template <class T>
struct CombineColumns {
  static constexpr int max_terms = 8;
  static constexpr int width = vector_bytes / sizeof(T);
  using Lanes = Run<T, width>;

  const Lanes* factors;  ///< [term, run].
  std::array<const Lanes*, max_terms> vectors;
  int terms;
  Lanes* result;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t row = index;
    const std::int32_t run = runs.peel(row);
    Lanes sums{};
    for (int term = 0; term < terms; ++term) {
      const Lanes factor = factors[term * runs.value() + run];
      const Lanes loaded = vectors[term][index];
      SYCLONE_UNROLL
      for (int lane = 0; lane < width; ++lane)
        sums[lane] += factor[lane] * (factor[lane] != 0 ? loaded[lane] : 0);
    }
    result[index] = sums;
  }
};

/// Partial dot products of several vectors' columns with those of `x`. An index is a vector, a part
/// of its rows and a run of columns.
template <class T, class Arithmetic = double>
struct ColumnDots {
  static constexpr int part_rows = 64;
  static constexpr int width = vector_bytes / sizeof(T);
  using Lanes = Run<T, width>;

  const Lanes* vectors;
  const Lanes* x;
  Arithmetic* sums;  ///< [vector, column, part].
  std::int64_t vector_stride;
  std::int32_t rows;
  bool interleaves;  ///< Whether neighbouring rows belong to neighbouring parts.
  Divisor runs;
  Divisor parts;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t run = runs.peel(index);
    const std::int32_t part = parts.peel(index);
    const std::int64_t first = interleaves ? part : part * part_rows;
    const std::int64_t step = interleaves ? parts.value() : 1;
    const std::int64_t end = std::min<std::int64_t>(rows, first + part_rows * step);
    std::array<Arithmetic, width> totals{};
    for (std::int64_t row = first; row < end; row += step) {
      const Lanes left = vectors[index * vector_stride + row * runs.value() + run];
      const Lanes right = x[row * runs.value() + run];
      SYCLONE_UNROLL
      for (int lane = 0; lane < width; ++lane) totals[lane] += Arithmetic{left[lane]} * right[lane];
    }
    const std::int64_t column = (std::int64_t{index} * runs.value() + run) * width;
    SYCLONE_UNROLL
    for (int lane = 0; lane < width; ++lane)
      sums[(column + lane) * parts.value() + part] = totals[lane];
  }
};

/// result = base + factor * weights * (b - matrix x), where any of the arrays may be null. Without
/// a matrix, `x` is that product already. An index is an element.
template <class T>
struct Relax {
  SparseRows<T> matrix;  ///< Only for a single column.
  const T* x;
  const T* b;
  const T* base;
  const T* weights;  ///< Of the rows.
  T factor;
  T* result;
  Divisor columns;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    T rest = b != nullptr ? b[index] : 0;
    std::uint32_t row = index;
    if (matrix.offsets != nullptr) {
      rest -= times_row(matrix.offsets[index], matrix.offsets[index + 1]);
    } else {
      columns.peel(row);
      if (x != nullptr) rest -= x[index];
    }
    rest *= weights != nullptr ? factor * weights[row] : factor;
    result[index] = base != nullptr ? base[index] + rest : rest;
  }

  [[nodiscard]] T times_row(std::int32_t entry, std::int32_t end) const {
    const auto term = [&](std::int32_t at) { return matrix.values[at] * x[matrix.indices[at]]; };
    T sum = 0;
    for (; end - entry >= 4; entry += 4)
      sum += (term(entry) + term(entry + 1)) + (term(entry + 2) + term(entry + 3));
    for (; entry < end; ++entry) sum += term(entry);
    return sum;
  }
};

/// Sets `flag` if two arrays differ. An index is an element.
template <class Word>
struct Differs {
  const Word* a;
  const Word* b;
  std::int32_t* flag;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    if (a[index] != b[index]) raise_flag(flag, 1);
  }
};

using vectors_kernels =
    KernelList<CombineColumns<float>, CombineColumns<double>, ColumnDots<float>, ColumnDots<double>,
               Relax<float>, Relax<double>, Differs<std::uint32_t>, Differs<std::uint64_t>>;

}  // namespace syclone::portable
