// The kernels for norms in training, as the host sees them. Their matrices are dense, and have
// whole runs of eight floats of any type in a row.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "backends/gpu/kernels.hpp"

namespace syclone::gpu {

inline constexpr int octet = 8;

/// A work-item has eight channels of a matrix of pixels. A work-group takes every `parts`th block
/// of rows in a strip of channels, so that all move through the matrix together.
struct PixelSchedule {
  static constexpr int group_size = 256;
  static constexpr int in_flight = 4;  ///< Rows that a work-item loads at once.

  [[nodiscard]] int strip_runs() const {
    return static_cast<int>(std::min(std::bit_ceil(static_cast<unsigned>(channels / octet)), 32U));
  }
  [[nodiscard]] int strips() const { return ceil_div(channels, strip_runs() * octet); }
  [[nodiscard]] int block_rows() const { return group_size / strip_runs() * in_flight; }
  [[nodiscard]] int blocks() const { return ceil_div(rows, block_rows()); }
  [[nodiscard]] Grid grid(int local_bytes) const {
    return {std::int64_t{parts} * strips(), group_size, local_bytes};
  }

  std::int32_t rows = 0;
  std::int32_t channels = 0;
  std::int32_t parts = 1;
};

/// A vector for each of `ops::BatchStatistics::Result`, up to the shift.
struct BatchVectors {
  const float* mean;
  const float* residue;
  const float* reciprocal;
  const float* scale;
  const float* shift;
};

/// Gives partial[part, 2, channel]. Forward, the sums are of the differences from a pivot and of
/// their squares. Backward, they are of the seed and of its products with x - mean.
template <bool IsBackward>
struct BatchSums {
  static constexpr int max_registers = IsBackward ? 128 : 80;

  PixelSchedule schedule;
  Source input;
  Source seed;
  BatchVectors statistics;
  bool is_rectified;
  float* partial;

  [[nodiscard]] Grid grid() const {
    return schedule.grid(PixelSchedule::group_size * 2 * octet * sizeof(float));
  }
};

/// A work-group adds up the parts of eight channels.
struct BatchParts {
  static constexpr int group_size = 256;

  [[nodiscard]] Grid grid() const {
    return {schedule.channels / octet, group_size, group_size * quad * sizeof(float)};
  }

  PixelSchedule schedule;
  const float* partial;
};

/// Gives all of `ops::BatchStatistics`' results.
struct FinishStatistics {
  BatchParts parts;
  Source input;
  std::array<const float*, 4> operands;  ///< The op's, after the image.
  float epsilon;
  float momentum;
  std::array<float*, 7> results;

  [[nodiscard]] Grid grid() const { return parts.grid(); }
};

/// Gives the gradients of the weights and the biases, and what `BatchGradient` needs.
struct FinishBatchGradient {
  BatchParts parts;
  BatchVectors statistics;
  float* of_weights;
  float* of_biases;
  float* line;  ///< [2, channel]: a slope and an offset.

  [[nodiscard]] Grid grid() const { return parts.grid(); }
};

/// seed * scale + (mean - x) * slope + offset.
struct BatchGradient {
  PixelSchedule schedule;
  Source input;
  Source seed;
  BatchVectors statistics;
  bool is_rectified;
  const float* line;
  Sink output;

  [[nodiscard]] Grid grid() const { return schedule.grid(0); }
};

/// See `ops::NormGradient`. A team of whole sub-groups has `rows_at_once` rows, and each of its
/// work-items `Runs` runs of each. With `SumsColumns`, a work-group gives partial[group, 3, column]
/// for the op's three vectors.
template <int Runs, bool SumsColumns>
struct RowNormGradient {
  static constexpr int rows_at_once = Runs > 1 ? 1 : 2;
  static constexpr int max_registers = Runs > 2 ? 255 : 128;

  Source input;
  Source seed;
  const float* scale;
  Source addend;  ///< Or null.
  Sink output;
  float* partial;
  std::int32_t rows;
  std::int32_t columns;
  bool centres;
  float epsilon;
  std::int32_t team_size;
  std::int32_t teams;  ///< In a work-group.
  std::int32_t groups;

  [[nodiscard]] Grid grid() const {
    return {groups, teams * team_size, max_group_size * 2 * octet * sizeof(float)};
  }
};

/// See `ops::CrossEntropy`. `Width` is 1 or `octet`, and divides the length of a row.
template <int Width>
struct CrossEntropy {
  Source logits;
  const float* classes;
  std::array<float*, 3> results;
  std::int32_t rows;
  std::int32_t columns;

  [[nodiscard]] Grid grid() const { return {rows, max_group_size, max_group_size * sizeof(float)}; }
};

}  // namespace syclone::gpu
