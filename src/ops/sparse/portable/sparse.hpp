#pragma once

#include <array>
#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/run.hpp"
#include "ops/kernels/sparse.hpp"

namespace syclone::portable {

/// An index is a block.
template <class Term>
struct SumRows {
  RowSumsProblem<Term> problem;
  std::uint32_t count;

  void operator()(std::uint32_t index) const { problem.sum_block(index); }
};

/// An index is a block, and a run of `Width` columns. It needs no help from its neighbours, which
/// read the same entries and the rest of the same rows, so their loads coalesce.
template <class T, int Width>
struct TimesDense {
  using Lanes = Run<T, Width>;

  TimesDenseProblem<T> problem;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t column = runs.peel(index) * Width;
    const RowBlock block = problem.rows.blocks[index];
    problem.for_each_row(block, [&](std::int32_t first, std::int32_t end, T* to) {
      *reinterpret_cast<Lanes*>(to + column) = sum(first, end, problem.x + column);
    });
  }

  [[nodiscard]] Lanes sum(std::int32_t first, std::int32_t end, const T* x) const {
    constexpr int in_flight = 4;
    Lanes sums{};
    for (; first < end; first += std::min(in_flight, end - first)) {
      std::array<T, in_flight> factors{};
      std::array<Lanes, in_flight> loaded{};
      SYCLONE_UNROLL
      for (int ahead = 0; ahead < in_flight; ++ahead) {
        if (ahead >= end - first) continue;
        factors[ahead] = problem.values[first + ahead];
        loaded[ahead] = *reinterpret_cast<const Lanes*>(
            x + std::int64_t{problem.indices[first + ahead]} * problem.x_stride);
      }
      SYCLONE_UNROLL
      for (int ahead = 0; ahead < in_flight; ++ahead) {
        SYCLONE_UNROLL
        for (int lane = 0; lane < Width; ++lane) sums[lane] += factors[ahead] * loaded[ahead][lane];
      }
    }
    return sums;
  }
};

/// An index is a long row, and a column.
template <class Sum, class Result>
struct AddPieces {
  const LongRow* rows;
  const Sum* pieces;
  Result* result;
  std::int32_t result_stride;
  Divisor columns;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    constexpr int in_flight = 16;
    const std::int32_t column = columns.peel(index);
    const LongRow row = rows[index];
    if (row.pieces == 0) return;
    Sum total = 0;
    for (std::int32_t first = 0; first < row.pieces; first += in_flight) {
      std::array<Sum, in_flight> loaded{};
      SYCLONE_UNROLL
      for (int ahead = 0; ahead < in_flight; ++ahead) {
        const std::int64_t piece = row.first_piece + first + ahead;
        if (first + ahead < row.pieces) loaded[ahead] = pieces[piece * columns.value() + column];
      }
      SYCLONE_UNROLL
      for (const Sum part : loaded) total += part;
    }
    result[std::int64_t{row.row} * result_stride + column] = static_cast<Result>(total);
  }
};

/// An index is an entry.
template <class T>
struct SampleProduct {
  SampleProblem<T> problem;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const SampleProblem<T>& p = problem;
    const T* u = p.u + std::int64_t{p.rows[index]} * p.depth;
    const T* v = p.v + std::int64_t{p.columns[index]} * p.depth;
    T sum = 0;
    for (std::int32_t k = 0; k < p.depth; ++k) sum += u[k] * v[k];
    p.result[index] = sum;
  }
};

/// A vector's elements, as a selection takes them, times a number.
template <class T>
struct SelectedTerm {
  T operator()(std::uint32_t index) const {
    const std::int32_t place = places != nullptr ? places[index] : static_cast<std::int32_t>(index);
    return place < 0 ? 0 : factor != nullptr ? *factor * values[place] : values[place];
  }

  const T* values;
  const std::int32_t* places;
  const T* factor;
};

template <class T, int Terms>
struct SumSelected {
  std::array<SelectedTerm<T>, Terms> terms;
  T* result;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    result[index] = Terms == 1 ? terms.front()(index) : terms.front()(index) + terms.back()(index);
  }
};

/// An index is an entry of left times the transpose of right. The shorter of its two rows looks
/// its columns up in the longer.
template <class T>
struct MatchRows {
  SparseRows<T> left;
  SparseRows<T> right;
  const std::int32_t* rows;
  const std::int32_t* columns;
  T* result;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t i = rows[index];
    const std::int32_t j = columns[index];
    result[index] = left.offsets[i + 1] - left.offsets[i] < right.offsets[j + 1] - right.offsets[j]
                        ? match(left, i, right, j)
                        : match(right, j, left, i);
  }

  static T match(const SparseRows<T>& few, std::int32_t i, const SparseRows<T>& many,
                 std::int32_t j) {
    T sum = 0;
    std::int32_t at = many.offsets[j];
    const std::int32_t end = many.offsets[j + 1];
    for (std::int32_t entry = few.offsets[i]; entry < few.offsets[i + 1] && at < end; ++entry) {
      const std::int32_t column = few.indices[entry];
      for (std::int32_t past = end; at < past;) {
        const std::int32_t middle = at + (past - at) / 2;
        if (many.indices[middle] < column) {
          at = middle + 1;
        } else {
          past = middle;
        }
      }
      if (at < end && many.indices[at] == column) sum += few.values[entry] * many.values[at];
    }
    return sum;
  }
};

/// An index is a column, and a run of `span` positions from `first` on, which it solves in turn.
template <class T>
struct Substitute {
  TriangularProblem<T> problem;
  std::int32_t first;
  std::int32_t span;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto start = static_cast<std::int32_t>(first + index / problem.columns * span);
    for (std::int32_t position = start; position < start + span; ++position)
      problem.solve(problem.row_at(position), index % problem.columns);
  }
};

template <class... RowSums>
using SparseKernels =
    KernelList<RowSums..., TimesDense<float, 1>, TimesDense<float, 4>, TimesDense<double, 1>,
               TimesDense<double, 2>, AddPieces<float, float>, AddPieces<double, float>,
               AddPieces<double, double>, SampleProduct<float>, SampleProduct<double>,
               SumSelected<float, 1>, SumSelected<float, 2>, SumSelected<double, 1>,
               SumSelected<double, 2>, MatchRows<float>, MatchRows<double>, Substitute<float>,
               Substitute<double>>;

using sparse_kernels = ForEachTerm<SparseKernels, SumRows>;

}  // namespace syclone::portable
