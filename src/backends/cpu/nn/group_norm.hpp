// Group and instance norms of channels-last images.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels.hpp"

namespace syclone::cpu {

/// One of three launches. Each image's pixels are cut into parts.
struct GroupNorm : Chunked<GroupNormProblem> {
  static constexpr int part_pixels = 128;

  enum class Step : std::uint8_t {
    summarise,  ///< Gives each channel's mean and squared distances from it, in each part.
    merge,      ///< Gives each channel's mean and factor, in each image.
    apply,
  };

  [[nodiscard]] static std::int64_t parts(const GroupNormProblem& p) {
    return ceil_div(p.pixels, part_pixels);
  }

  GroupNorm(const GroupNormProblem& p, Step step, const float* given, float* made, int threads)
      : Chunked{p,
                step == Step::merge
                    ? Chunks(std::int64_t{p.images} * p.channels / p.group_channels,
                             parts(p) * p.group_channels, threads)
                    : Chunks(p.images * parts(p), std::int64_t{part_pixels} * p.channels, threads)},
        step(step),
        given(given),
        made(made) {}
  void run(std::int64_t task) const;

  Step step;
  const float* given;  ///< What the step before has made: two rows for each part or image.
  float* made;
};

}  // namespace syclone::cpu
