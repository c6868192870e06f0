// The GPU kernels of short rows and of group norms, as the host sees them.
#pragma once

#include <cstdint>

#include "backends/gpu/kernels.hpp"

namespace syclone::gpu {

/// Softmax or layer norm of rows that fit the registers of a part of a sub-group. Each of a team's
/// work-items holds `Runs` runs of `Width`, which divides the length of a row.
template <int Width, int Runs>
struct NormalizeShortRows {
  static constexpr int group_size = 128;

  NormalizeProblem problem;
  std::int32_t team_shift;  ///< A team has two to the power of this many work-items.

  [[nodiscard]] Grid grid() const {
    return {ceil_div(problem.rows, group_size >> team_shift), group_size};
  }
};

/// Of some elements: how many, their mean, and the sum of their squared distances from it.
struct Summary {
  float count = 0;
  float mean = 0;
  float squares = 0;
};

/// A work-group has a strip of an image's channels, which is whole groups and whole runs of
/// `Width`, and a part of its pixels. With several parts, one launch without an output summarises
/// them, and a second normalises.
template <int Width>
struct GroupNorm {
  static constexpr int group_size = 256;

  GroupNormProblem problem;
  Summary* summaries;  ///< [image][strip][part][group], or null for one part.
  Divisor strips;
  Divisor parts;
  Divisor strip_runs{problem.channels / strips.value() / Width};  ///< At most `group_size`,
  Divisor strip_groups{problem.channels / strips.value() / problem.group_channels};  ///< likewise.
  Divisor group_channels{problem.group_channels};
  std::int32_t part_pixels = ceil_div(problem.pixels, parts.value());

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{problem.images} * parts.value() * strips.value(), group_size,
            group_size * (Width + 2) * static_cast<int>(sizeof(Summary))};
  }
};

}  // namespace syclone::gpu
