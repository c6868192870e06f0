// Batched matrix products, and convolutions as such products.
#pragma once

#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/epilogue.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/window.hpp"

namespace syclone {

/// c[m, n] = epilogue(a[m, k] * b[n, k]) for each batch, with k contiguous in both factors.
///
/// In a convolution a batch is a group and a row is an output pixel. Its k runs over the window's
/// taps, and within each over `depth` channels of the input pixel that the tap falls on.
struct ProductProblem {
  Source a;
  Source b;
  Sink c;
  std::int32_t batches = 1;
  std::int32_t m = 0;
  std::int32_t n = 0;
  std::int32_t depth = 0;

  std::int32_t a_row_stride = 0;
  std::int32_t b_row_stride = 0;
  std::int32_t c_row_stride = 0;
  Indexer a_batch;
  Indexer b_batch;
  std::int32_t c_batch_stride = 0;
  std::int32_t bias_batch_stride = 0;

  bool windowed = false;
  Window window;
  Epilogue epilogue;

  [[nodiscard]] std::int32_t k() const { return depth * window.taps(); }
};

/// Adds a quantised residual to a product's quantised results, and rounds again:
/// clamp(result * own_scale + residual * scale + offset).
struct QuantizedSum {
  float own_scale = 0;
  float scale = 0;
  float offset = 0;
  float lowest = 0;
  float highest = 0;
};

}  // namespace syclone
