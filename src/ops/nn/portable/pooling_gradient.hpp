// The gradients of pooling and of depthwise convolution. An index is a run of `Width` channels,
// which share the work of finding their pixels. Nothing is scattered, so sums have a fixed order.
#pragma once

#include <cstdint>

#include "ops/kernels/run.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::portable {

/// For each pixel of a window's output, the first tap that holds the maximum, or a NaN.
template <int Width>
struct FindWinners {
  static constexpr int max_taps = 256;

  Source image;
  std::uint8_t* winners;
  Window window;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t pixel = index;
    const std::int32_t run = runs.peel(pixel);
    const Window::Point origin = window.origin(pixel);
    Floats<Width> tops{};
    Floats<Width> taps{};
    bool is_first = true;
    for (std::int32_t tap = 0; tap < window.taps(); ++tap) {
      const std::int64_t from = window.pixel(origin, window.shift(tap));
      if (from < 0) continue;
      const auto values = load_run<Width>(image, (from * runs.value() + run) * Width);
      if (is_first) {
        tops = values;
        taps.fill(static_cast<float>(tap));
      }
      is_first = false;
      SYCLONE_UNROLL
      for (int lane = 0; lane < Width; ++lane) {
        // A NaN is neither, so it takes over, and `tops` then stays one.
        const bool wins = !(values[lane] <= tops[lane]) && !math::isnan(tops[lane]);
        tops[lane] = wins ? values[lane] : tops[lane];
        taps[lane] = wins ? static_cast<float>(tap) : taps[lane];
      }
    }
    store_run(winners + std::int64_t{index} * Width, taps);
  }
};

/// The transpose of a stencil: `input` has the shape of the window's output, and `output` that of
/// its image.
template <int Width>
struct Spread {
  StencilProblem problem;
  const std::uint8_t* winners;     ///< For a maximum.
  std::array<Divisor, 3> extents;  ///< Of the image, innermost first.
  std::array<Divisor, 3> strides;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const Window& window = problem.window;
    std::uint32_t image = index;
    const std::int32_t channel = runs.peel(image) * Width;
    const std::int32_t x = extents[0].peel(image);
    const std::int32_t y = extents[1].peel(image);
    const std::int32_t z = extents[2].peel(image);
    Floats<Width> sums{};
    for_each_window(window.z, strides[2], z, [&](std::int32_t plane, std::int32_t dz) {
      for_each_window(window.y, strides[1], y, [&](std::int32_t row, std::int32_t dy) {
        const std::uint32_t line =
            (image * window.z.output.value() + plane) * window.y.output.value() + row;
        const std::int32_t taps = (dz * window.y.kernel.value() + dy) * window.x.kernel.value();
        for_each_window(window.x, strides[0], x, [&](std::int32_t column, std::int32_t dx) {
          add(line * window.x.output.value() + column, taps + dx, channel, sums);
        });
      });
    });
    store_run(problem.output, std::int64_t{index} * Width, sums);
  }

 private:
  /// Calls `body(output, tap)` for each window along one axis that covers `position`.
  template <class Body>
  static void for_each_window(const Window::Axis& axis, const Divisor& stride,
                              std::int32_t position, const Body& body) {
    std::uint32_t last = position + axis.pad_before;
    std::int32_t distance = stride.peel(last);
    for (auto output = static_cast<std::int32_t>(last);
         output >= 0 && distance <= (axis.kernel.value() - 1) * axis.dilation;
         --output, distance += axis.stride) {
      if (output >= axis.output.value()) continue;
      if (axis.dilation == 1) {
        body(output, distance);
      } else if (distance % axis.dilation == 0) {
        body(output, distance / axis.dilation);
      }
    }
  }

  [[nodiscard]] std::int32_t count_inside(const Window::Point& origin) const {
    const auto along = [](const Window::Axis& axis, std::int32_t start) {
      std::int32_t inside = 0;
      for (std::int32_t tap = 0; tap < axis.kernel.value(); ++tap)
        inside += axis.contains(start + tap * axis.dilation) ? 1 : 0;
      return inside;
    };
    const Window& window = problem.window;
    return along(window.z, origin.z) * along(window.y, origin.y) * along(window.x, origin.x);
  }

  void add(std::uint32_t pixel, std::int32_t tap, std::int32_t channel, Floats<Width>& sums) const {
    const std::int64_t channels = problem.channels.value();
    const std::int64_t position = pixel * channels + channel;
    const auto values = load_run<Width>(problem.input, position);
    if (problem.kind == StencilProblem::Kind::maximum) {
      const auto taps = load_run<Width>(winners + position);
      SYCLONE_UNROLL
      for (int lane = 0; lane < Width; ++lane)
        sums[lane] += taps[lane] == static_cast<float>(tap) ? values[lane] : 0;
      return;
    }
    Floats<Width> factors;
    if (problem.kind == StencilProblem::Kind::weighted) {
      factors = load_run<Width>(problem.weights.as<float>() + tap * channels + channel);
    } else {
      const Window::Point origin = problem.window.origin(pixel);
      factors.fill(1 / static_cast<float>(problem.divisor(origin, count_inside(origin))));
    }
    SYCLONE_UNROLL
    for (int lane = 0; lane < Width; ++lane) sums[lane] += values[lane] * factors[lane];
  }
};

/// sums[part, tap, channel] adds seed * image over a part of the window's output pixels.
template <int Width>
struct SumTaps {
  static constexpr std::uint32_t part_pixels = 64;

  Source image;
  Source seed;
  float* sums;
  Window window;
  Divisor runs;
  Divisor taps;
  std::uint32_t pixels;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t part = index;
    const std::int32_t run = runs.peel(part);
    const Window::Point shift = window.shift(taps.peel(part));
    Floats<Width> totals{};
    for (std::uint32_t pixel = part * part_pixels;
         pixel < (part + 1) * part_pixels && pixel < pixels; ++pixel) {
      const std::int64_t from = window.pixel(window.origin(pixel), shift);
      if (from < 0) continue;
      const auto values = load_run<Width>(image, (from * runs.value() + run) * Width);
      const auto factors =
          load_run<Width>(seed, (std::int64_t{pixel} * runs.value() + run) * Width);
      SYCLONE_UNROLL
      for (int lane = 0; lane < Width; ++lane) totals[lane] += values[lane] * factors[lane];
    }
    store_run(sums + std::int64_t{index} * Width, totals);
  }
};

using pooling_gradient_kernels =
    KernelList<FindWinners<1>, FindWinners<8>, Spread<1>, Spread<8>, SumTaps<1>, SumTaps<8>>;

}  // namespace syclone::portable
