// Products that sum over the rows of both factors, as the gradients of weights do.
#pragma once

#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/window.hpp"

namespace syclone {

/// c[split, batch, i, tap, j] = scale * the sum of a[row, i] * b[pixel(row, tap), j] over a split's
/// rows. c is dense. Without a window, the pixel is the row.
struct OuterProblem {
  Source a;
  Source b;
  Sink c;
  std::int32_t batches = 1;
  std::int32_t rows = 0;
  std::int32_t m = 0;
  std::int32_t n = 0;
  std::int32_t a_row_stride = 0;
  std::int32_t b_row_stride = 0;
  Indexer a_batch;
  Indexer b_batch;
  bool windowed = false;
  Window window;
  float scale = 1;
  std::int32_t split_rows = 0;

  [[nodiscard]] std::int32_t columns() const { return window.taps() * n; }
  [[nodiscard]] std::int32_t splits() const { return ceil_div(rows, split_rows); }
};

}  // namespace syclone
