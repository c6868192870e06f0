// What the sparse kernels of all devices are given. They trust a pattern's indices.
#pragma once

#include <array>
#include <cstdint>

#include "ops/kernels/accessor.hpp"

namespace syclone {

/// Whole rows, or a piece of a long one, whose sums go to a row of scratch memory.
struct alignas(16) RowBlock {
  [[nodiscard]] bool is_piece() const { return rows == 0; }

  std::int32_t row;  ///< The first one, or the piece's number.
  std::int32_t rows;
  std::int32_t first;  ///< Of the entries.
  std::int32_t end;
};

struct LongRow {
  std::int32_t row;
  std::int32_t first_piece;
  std::int32_t pieces;
};

struct BlockedRows {
  const RowBlock* blocks;
  const std::int32_t* offsets;
  std::int32_t count;  ///< Of blocks.
};

/// The term of a matrix's product with a vector.
template <class Arithmetic, class Storage>
struct TimesVector {
  using Sum = Arithmetic;
  using Result = Storage;

  Sum operator()(std::int32_t entry) const { return values[entry] * x[indices[entry]]; }

  Accessor<Arithmetic, Storage> values;
  Accessor<Arithmetic, Storage> x;
  const std::int32_t* indices;
};

/// The term of a product of two sparse matrices, whose "rows" are the result's entries.
template <class T>
struct PairedEntries {
  using Sum = T;
  using Result = T;

  T operator()(std::int32_t term) const { return a[left[term]] * b[right[term]]; }

  const T* a;
  const T* b;
  const std::int32_t* left;
  const std::int32_t* right;
};

template <class Term>
struct RowSumsProblem {
  using Sum = Term::Sum;

  /// On one thread.
  void sum_block(std::int32_t index) const {
    const RowBlock block = rows.blocks[index];
    if (block.is_piece()) pieces[block.row] = sum(block.first, block.end);
    for (std::int32_t row = block.row; row < block.row + block.rows; ++row)
      result[row] = static_cast<Term::Result>(sum(rows.offsets[row], rows.offsets[row + 1]));
  }

  [[nodiscard]] Sum sum(std::int32_t entry, std::int32_t end) const {
    Sum total{};
    for (; end - entry >= 4; entry += 4)
      total = total + ((term(entry) + term(entry + 1)) + (term(entry + 2) + term(entry + 3)));
    for (; entry < end; ++entry) total = total + term(entry);
    return total;
  }

  BlockedRows rows;
  Term term;
  Term::Result* result;
  Sum* pieces;
};

/// Names a kernel template's instance for each kind of term.
template <template <class...> class List, template <class> class Kernel>
using ForEachTerm =
    List<Kernel<TimesVector<float, float>>, Kernel<TimesVector<double, float>>,
         Kernel<TimesVector<double, double>>, Kernel<TimesVector<Complex<float>, Complex<float>>>,
         Kernel<TimesVector<Complex<double>, Complex<double>>>, Kernel<PairedEntries<float>>,
         Kernel<PairedEntries<double>>>;

/// A sparse matrix times a dense one.
template <class T>
struct TimesDenseProblem {
  /// Calls `body(first entry, end, where the sums go)` for each row of a block, or for its piece.
  template <class Body>
  [[gnu::always_inline]] void for_each_row(const RowBlock& block, const Body& body) const {
    const std::int32_t count = block.is_piece() ? 1 : block.rows;
    T* to = block.is_piece() ? pieces + std::int64_t{block.row} * columns
                             : result + std::int64_t{block.row} * result_stride;
    for (std::int32_t row = 1, first = block.first; row <= count; ++row, to += result_stride) {
      const std::int32_t end = row == count ? block.end : rows.offsets[block.row + row];
      body(first, end, to);
      first = end;
    }
  }

  BlockedRows rows;
  const std::int32_t* indices;
  const T* values;
  const T* x;
  T* result;
  T* pieces;
  std::int32_t columns;
  std::int32_t x_stride;
  std::int32_t result_stride;
};

/// For each entry, the dot product of the rows of `u` and `v` that its coordinates name.
template <class T>
struct SampleProblem {
  const std::int32_t* rows;
  const std::int32_t* columns;
  const T* u;
  const T* v;
  T* result;
  std::int32_t depth;
  std::int32_t entries;
};

/// Dense matrices of one width, of which each entry of a sparse tensor names a row each.
template <class T>
struct Factors {
  static constexpr int max_count = 8;

  [[nodiscard]] const T* row(int factor, std::int32_t entry) const {
    return data[factor] + std::int64_t{rows[factor][entry]} * columns;
  }

  std::array<const T*, max_count> data;
  std::array<const std::int32_t*, max_count> rows;
  std::int32_t count;
  std::int32_t columns;
};

/// As `first`, with each row of its dense matrix multiplied by those of `others`.
template <class T>
struct TimesFactorsProblem {
  TimesDenseProblem<T> first;
  Factors<T> others;
};

/// For each entry, the sum over the columns of the product of its rows.
template <class T>
struct SampleFactorsProblem {
  Factors<T> factors;
  T* result;
  std::int32_t entries;
};

template <class T>
struct SparseRows {
  const std::int32_t* offsets;
  const std::int32_t* indices;
  const T* values;
};

/// Substitution in a triangular matrix, which has all of its diagonal or, if that is ones, none.
template <class T>
struct TriangularProblem {
  /// The entries of a row that are not on the diagonal, and the inverse of the one that is.
  struct Row {
    std::int32_t first;
    std::int32_t end;
    T inverse;
  };

  [[nodiscard]] std::int32_t row_at(std::int32_t position) const {
    return order != nullptr ? order[position] : lower ? position : size - 1 - position;
  }

  [[nodiscard]] Row open(std::int32_t row) const {
    Row found{matrix.offsets[row], matrix.offsets[row + 1], 1};
    if (unit_diagonal) return found;
    const T pivot = matrix.values[lower ? --found.end : found.first++];
    if (pivot == 0) *singular_row = row;
    found.inverse = 1 / pivot;
    return found;
  }

  void solve(std::int32_t row, std::int32_t column) const {
    const auto [first, end, inverse] = open(row);
    T rest = b[row * columns + column];
    for (std::int32_t entry = first; entry < end; ++entry)
      rest -= matrix.values[entry] * x[matrix.indices[entry] * columns + column];
    x[row * columns + column] = rest * inverse;
  }

  SparseRows<T> matrix;
  const T* b;
  T* x;
  const std::int32_t* order;  ///< Null for the rows' own.
  std::int32_t* singular_row;
  std::int32_t size;
  std::int32_t columns;
  bool lower;
  bool unit_diagonal;
};

}  // namespace syclone
