// The tuned CPU kernels for sparse matrices. Each template has instances for float and double.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/streams.hpp"
#include "ops/kernels/sparse.hpp"

namespace syclone::cpu {

template <class Arithmetic, class Storage>
void read_ahead(const TimesVector<Arithmetic, Storage>& term, std::int32_t entry) {
  read_ahead(term.values.data + entry);
  read_ahead(term.indices + entry);
}

template <class T>
void read_ahead(const PairedEntries<T>& term, std::int32_t entry) {
  read_ahead(term.left + entry);
  read_ahead(term.right + entry);
}

/// A task is a block. Gathering is as fast in scalar code.
template <class Term>
struct SumRows {
  [[nodiscard]] std::int64_t tasks() const { return problem.rows.count; }

  void run(std::int64_t task) const {
    const RowSumsProblem<Term> p = problem;  // Results cannot alias a copy.
    const RowBlock block = p.rows.blocks[task];
    if (block.is_piece()) p.pieces[block.row] = p.sum(block.first, block.end);
    std::int32_t first = block.first;
    for (std::int32_t row = block.row; row < block.row + block.rows; ++row) {
      const std::int32_t end = p.rows.offsets[row + 1];
      read_ahead(p.term, first);
      p.result[row] = static_cast<Term::Result>(p.sum(first, end));
      first = end;
    }
  }

  RowSumsProblem<Term> problem;
};

template <class T>
struct SelectionProblem {
  struct Term {
    const T* values;
    const std::int32_t* places;  ///< Null takes all in order.
    const T* factor;             ///< Null for one.
  };

  std::array<Term, 2> terms;
  int count;
  T* result;
};

template <class T>
struct SumSelected : Chunked<SelectionProblem<T>> {
  void run(std::int64_t task) const;
};

/// A task is a block within a panel of columns.
template <class T>
struct TimesDense {
  [[nodiscard]] std::int64_t tasks() const {
    return std::int64_t{problem.rows.count} * ceil_div(problem.columns, panel);
  }
  void run(std::int64_t task) const;

  TimesDenseProblem<T> problem;
  std::int32_t panel;
  bool prefetches;  ///< Whether a panel of `x` is too large for the cache.
};

template <class T>
struct SampleProduct : Chunked<SampleProblem<T>> {
  void run(std::int64_t task) const;
};

/// A task is a block.
template <class T>
struct TimesFactors {
  [[nodiscard]] std::int64_t tasks() const { return problem.first.rows.count; }
  void run(std::int64_t task) const;

  TimesFactorsProblem<T> problem;
};

template <class T>
struct SampleFactors : Chunked<SampleFactorsProblem<T>> {
  void run(std::int64_t task) const;
};

/// See `sparse::Product`. A task is a range of rows, and has a dense row of its own to work in.
template <class T>
struct TimesSparse {
  [[nodiscard]] std::int64_t tasks() const { return ranges; }
  void run(std::int64_t task) const;

  SparseRows<T> left;
  SparseRows<T> right;
  SparseRows<T> pattern;  ///< Of the result.
  T* result;
  T* dense_rows;
  const std::int32_t* starts;  ///< Of the ranges, and then the number of rows.
  std::int32_t ranges;
  std::int32_t columns;  ///< Of the right factor.
  bool transposes;
};

/// Solves the positions from `first` to `end`. Tasks share those of a level, or else the columns.
template <class T>
struct Substitute {
  [[nodiscard]] std::int64_t tasks() const { return parts; }
  void run(std::int64_t task) const;

  TriangularProblem<T> problem;
  std::int32_t first;
  std::int32_t end;
  std::int32_t parts;
  bool is_level;
};

}  // namespace syclone::cpu
