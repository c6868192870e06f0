// The GPU kernels of matrix products and convolutions, as the host sees them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/gpu/kernels.hpp"
#include "ops/kernels/product.hpp"
#include "ops/kernels/quantized_weights.hpp"

namespace syclone::gpu {

/// How a product is cut into tiles. Each step of k brings a part of every row into local memory.
struct GemmSchedule {
  /// A window's padding is described to the kernel by one bit per tap of each padded axis.
  static constexpr int max_mask_bits = 31;
  static constexpr int mask_bits(const Window::Axis& axis) {
    return axis.pad_before > 0 || axis.pad_after > 0 ? axis.kernel.value() : 0;
  }

  [[nodiscard]] std::int64_t groups(const ProductProblem& p) const {
    return std::int64_t{p.batches} * splits.value() * row_tiles.value() * column_tiles.value();
  }

  Divisor column_tiles;
  Divisor row_tiles;
  Divisor splits;  ///< Of k. Above one, c holds that many partial results for `SumSplits`.
  Divisor depth;
  std::int32_t steps_per_split = 0;
  bool has_fixed_weights = false;  ///< No launch of the plan writes b, so it may be read early.
};

/// Adds partial results in a fixed order, and applies the epilogue.
struct SumSplits {
  static constexpr int group_size = 128;

  const float* partial;
  Sink output;
  Epilogue epilogue;
  Divisor row_length;
  std::int32_t size;
  std::int32_t splits;

  [[nodiscard]] Grid grid() const { return {ceil_div(size, group_size), group_size}; }
};

/// Stands for weights of 4 bits, whose scales and zeros are of type `Scale`.
template <class Scale>
struct Nibbles {};

template <class Weights>
inline constexpr bool are_packed = false;
template <class Scale>
inline constexpr bool are_packed<Nibbles<Scale>> = true;

/// A product of very few rows and no window, with what a projection does around it.
struct GemvProblem {
  ProductProblem product;  ///< With a gate, n counts the result's columns.
  QuantizedWeights quantized{};
  const float* norm_scale = nullptr;  ///< Of an RMS norm of a's rows, if there is one.
  float epsilon = 0;
  Activation::Kind gate = Activation::Kind::none;
  bool has_fixed_weights = false;  ///< No launch of the plan writes them.
};

/// A work-group streams a few rows of the weights past one row of a. Needs aligned rows of whole
/// runs.
template <class Weights>
struct Gemv {
  static constexpr bool awaits_inputs_itself = true;
  static constexpr int rows = are_packed<Weights> ? 8 : 4;
  static constexpr int run = std::is_same_v<Weights, float> ? quad : 2 * quad;
  static constexpr int in_flight = 2;  ///< Runs of each row that a work-item loads at once.

  GemvProblem problem;
  int group_size;  ///< Whole sub-groups.
  Divisor row_count{problem.product.m};
  Divisor column_groups{ceil_div(problem.product.n, columns())};

  [[nodiscard]] int columns() const {
    return problem.gate == Activation::Kind::none ? rows : rows / 2;
  }
  [[nodiscard]] Grid grid() const {
    return {std::int64_t{problem.product.batches} * row_count.value() * column_groups.value(),
            group_size, group_size * (rows + 1) * static_cast<int>(sizeof(float))};
  }
};

}  // namespace syclone::gpu
