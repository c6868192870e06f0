// The GPU kernels that only decoders need, as the host sees them.
#pragma once

#include "backends/gpu/kernels.hpp"
#include "ops/kernels/epilogue.hpp"
#include "ops/kernels/quantized_weights.hpp"
#include "ops/kernels/sampling.hpp"

namespace syclone::gpu {

/// `ops::Projection` after its norm. Rows are dense, aligned, and whole runs of eight.
struct ProjectionProblem {
  static constexpr int gate_group = 32;

  /// The row of the weights for a column of the result. That of a gate's other factor is a group
  /// on.
  [[nodiscard]] int weight_row(int column) const {
    return is_gated() ? column + column / gate_group * gate_group : column;
  }
  [[nodiscard]] bool is_gated() const { return gate != Activation::Kind::none; }

  Source x;
  QuantizedWeights quantized;
  Source floats;  ///< The weights as [n, k], unless they are quantised.
  const std::int64_t* choices = nullptr;
  const float* bias = nullptr;
  Source residual;
  Sink output;
  Activation::Kind gate = Activation::Kind::none;
  std::int32_t m = 0;
  std::int32_t n = 0;  ///< Of the result.
  std::int32_t k = 0;
};

/// For few rows, or rows that each choose their weights. A team computes a column for `Rows` rows.
template <int Rows>
struct ProjectRows {
  ProjectionProblem problem;
  Divisor row_tiles{ceil_div(problem.m, Rows)};

  [[nodiscard]] std::uint32_t size() const {
    return static_cast<std::uint32_t>(problem.n) * row_tiles.value();
  }
  [[nodiscard]] Grid grid() const { return RowSchedule::grid(size(), 0); }
};

/// A work-group chooses a row's token.
struct ChooseToken {
  SamplingProblem problem;

  [[nodiscard]] Grid grid() const {
    return {problem.rows, max_group_size, max_group_size * sizeof(float)};
  }
};

}  // namespace syclone::gpu
