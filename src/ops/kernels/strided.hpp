// Products of matrices that are read where they lie, in float or double.
#pragma once

#include <cstdint>

#include "ops/kernels/index.hpp"

namespace syclone {

template <class T>
struct StridedMatrix {
  T& operator()(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  [[nodiscard]] StridedMatrix from(std::int64_t row, std::int64_t column) const {
    return {&(*this)(row, column), row_stride, column_stride};
  }

  T* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

template <class T>
struct StridedBatch {
  StridedMatrix<T> operator[](std::uint32_t index) const {
    return {first.data + at(index), first.row_stride, first.column_stride};
  }

  StridedMatrix<T> first;
  Indexer at;
};

/// c[m, n] = scale * a[m, depth] * b[depth, n] for each batch. The rows of c are contiguous.
template <class T>
struct StridedProblem {
  /// Up to so many rows, a product is bound by reading b.
  static constexpr int few_rows = 4;

  StridedBatch<const T> a;
  StridedBatch<const T> b;
  StridedBatch<T> c;
  std::int32_t batches;
  std::int32_t m;
  std::int32_t n;
  std::int32_t depth;
  T scale;
  bool accumulates;  ///< It is added to c.
  bool is_lower;     ///< What c gets above its diagonal does not matter.
};

}  // namespace syclone
