// Kernels that work along the middle axis of a dense [outer, length, inner] array, as the host sees
// them. They take lines of any number and length.
#pragma once

#include <cstdint>

#include "device/launch.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone::gpu {

/// A work-group has one part of several adjacent lines, and a team of work-items for each.
struct LineSchedule {
  static constexpr int group_bits = 8;
  static constexpr int group_size = 1 << group_bits;
  static constexpr int batch = 8;  ///< Elements that a work-item loads at once.

  [[nodiscard]] std::int64_t line_groups() const {
    return ceil_div(lines, group_size >> team_bits);
  }

  std::int32_t lines = 0;
  std::int32_t length = 0;
  Divisor inner;
  int team_bits = 0;  ///< The logarithm of a team's size.
  std::int32_t part_length = 0;
  std::int32_t parts = 1;
};

/// Lines of several parts take two launches. The first summarises each part, and the second merges
/// the summaries and does the job.
template <class Job>
struct AlongLines {
  static constexpr int summary_bytes = 16;

  Job job;
  LineSchedule schedule;
  Source input;
  Sink output;                ///< Null in a launch that only summarises.
  void* summaries = nullptr;  ///< [line][part]
  Divisor launched_parts{output.data == nullptr || Job::keeps_length ? schedule.parts : 1};

  [[nodiscard]] Grid grid() const {
    return {schedule.line_groups() * launched_parts.value(), LineSchedule::group_size,
            LineSchedule::group_size * summary_bytes + Job::staging_bytes};
  }
};

/// The jobs. `T` is what one computes in.
namespace job {

template <class T>
struct Fold {
  static constexpr bool keeps_length = false;
  static constexpr int staging_bytes = 0;

  Fn fn;
  bool mean;
};

/// See `ops::ExtremePosition`.
template <class T>
struct FindExtreme {
  static constexpr bool keeps_length = false;
  static constexpr int staging_bytes = 0;

  Fn fn;
  bool last;
};

/// A float with an exponent of its own. The product of a line's part may be past a float's range
/// where the running product is not.
struct WideRange {
  float fraction;
  std::int32_t exponent;
};

template <class T>
struct Scan {
  static constexpr bool keeps_length = true;
  static constexpr int staging_bytes =
      LineSchedule::group_size * LineSchedule::batch / 32 * 33 * sizeof(T);

  Fn fn;
  bool exclusive;
};

struct Softmax {
  static constexpr bool keeps_length = true;
  static constexpr int staging_bytes = 0;

  bool logarithm;
};

struct LayerNorm {
  static constexpr bool keeps_length = true;
  static constexpr int staging_bytes = 0;

  const float* scale;  ///< Null if there is no bias either.
  const float* bias;
  float epsilon;
};

}  // namespace job
}  // namespace syclone::gpu
