// Reading images between their pixels, as the host sees it.
#pragma once

#include <array>
#include <cstdint>

#include "backends/gpu/primitives/grid.hpp"
#include "ops/movement/portable/sample.hpp"

namespace syclone::gpu {

/// `portable::Blend` for several results that share their taps. If `inner` is one they are of
/// adjacent lines, and else a quad along it.
template <bool AlongInner>
struct Blend {
  static constexpr int batch = 4;

  portable::Blend<float> p;
  Divisor runs{AlongInner ? p.inner.value() / batch : ceil_div(p.outer_per_batch.value(), batch)};
  std::uint32_t items =
      AlongInner ? p.count / batch : p.count / p.outer_per_batch.value() * runs.value();

  [[nodiscard]] Grid grid() const { return one_item_each(items); }
};

/// `portable::Blend` that adds two taps. A work-item has a run along `inner`, which `width`
/// divides.
struct Interpolate {
  static constexpr int width = 8;

  portable::Blend<float> p;
  Divisor runs{p.inner.value() / width};

  [[nodiscard]] Grid grid() const { return one_item_each(p.count / width); }
};

/// Bilinear `ops::GridSample` of an image with any strides. A work-item has some channels of one
/// point. The grid and the output are dense.
struct Warp {
  static constexpr int batch = 4;

  Source image{};
  const float* grid_points = nullptr;
  Sink output{};
  std::array<std::int32_t, 4> strides;
  std::int32_t channels;
  std::int32_t height;
  std::int32_t width;
  bool aligned;
  bool clamps;  ///< Else there are zeros beyond the border.
  Divisor points;
  Divisor channel_runs{ceil_div(channels, batch)};
  std::int32_t images;

  [[nodiscard]] Grid grid() const {
    return one_item_each(std::int64_t{images} * channel_runs.value() * points.value());
  }
};

}  // namespace syclone::gpu
