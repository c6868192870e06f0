// The steps of LU that are no products. The matrices are dense, and lie by columns.
#pragma once

#include <cstdint>
#include <utility>

#include "ops/kernels/math.hpp"
#include "ops/kernels/strided.hpp"

namespace syclone::portable {

template <class T>
struct Pivot {
  /// Of two that are equally large, the upper one wins.
  void consider(const Pivot& other) {
    if (other.size > size || (other.size == size && other.row < row)) *this = other;
  }

  T size;
  std::int32_t row;
};

/// Factorises the columns from `first` to `end` by Crout's method. An index is a matrix.
template <class T>
struct PivotPanel {
  /// A team of one.
  struct Alone {
    static int rank() { return 0; }
    static int size() { return 1; }
    static void meet() {}
    static Pivot<T> best(const Pivot<T>& own) { return own; }
  };

  T* matrices;
  std::int32_t* pivots;  ///< The row that each step has raised.
  std::int64_t* order;   ///< The matrix's row that each of the factors' stands for.
  std::int64_t* places;  ///< The inverse of that.
  std::int32_t size;
  std::int32_t first;
  std::int32_t end;
  std::uint32_t count;

  void operator()(std::uint32_t index) const { factorize(index, Alone{}); }

  template <class Team>
  void factorize(std::uint32_t index, const Team& team) const {
    const std::int64_t start = std::int64_t{index} * size;
    const StridedMatrix<T> a{matrices + start * size, 1, size};
    for (std::int32_t row = team.rank(); first == 0 && row < size; row += team.size())
      order[start + row] = places[start + row] = row;
    for (std::int32_t step = first; step < end; ++step) {
      Pivot<T> own{0, step};
      for (std::int32_t row = step + team.rank(); row < size; row += team.size())
        own.consider({math::fabs(reduce(a, row, step, step)), row});
      const std::int32_t raised = team.best(own).row;
      for (std::int32_t column = first + team.rank(); column < end; column += team.size())
        std::swap(a(step, column), a(raised, column));
      if (team.rank() == team.size() - 1) record(start, step, raised);
      team.meet();
      const T pivot = a(step, step);
      for (std::int32_t row = step + 1 + team.rank(); pivot != 0 && row < size; row += team.size())
        a(row, step) /= pivot;
      for (std::int32_t column = step + 1 + team.rank(); column < end; column += team.size())
        reduce(a, step, column, step);
      team.meet();
    }
  }

  /// Takes the panel's earlier steps out of an element.
  T reduce(const StridedMatrix<T>& a, std::int32_t row, std::int32_t column,
           std::int32_t step) const {
    T rest = a(row, column);
#pragma GCC unroll 4
    for (std::int32_t k = first; k < step; ++k) rest -= a(row, k) * a(k, column);
    return a(row, column) = rest;
  }

  void record(std::int64_t start, std::int32_t step, std::int32_t raised) const {
    pivots[start + step] = raised;
    std::swap(order[start + step], order[start + raised]);
    places[start + order[start + step]] = step;
    places[start + order[start + raised]] = raised;
  }
};

/// Swaps the same rows outside that panel. An index is a column.
template <class T>
struct SwapRows {
  T* matrices;
  const std::int32_t* pivots;
  Divisor size;
  std::int32_t first;
  std::int32_t end;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    T* const column = matrices + std::int64_t{index} * size.value();
    if (const std::int32_t place = size.peel(index); first <= place && place < end) return;
    for (std::int32_t step = first; step < end; ++step)
      std::swap(column[step], column[pivots[index * size.value() + step]]);
  }
};

using pivoting_kernels =
    KernelList<PivotPanel<float>, PivotPanel<double>, SwapRows<float>, SwapRows<double>>;

}  // namespace syclone::portable
