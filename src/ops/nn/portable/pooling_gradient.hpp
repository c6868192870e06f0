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
  static constexpr int in_flight = 3;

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
    Run<std::int32_t, Width> taps{};
    bool is_first = true;
    visit_float(image.type, [&]<class Stored>(Stored) {
      for (std::int32_t first = 0; first < window.taps(); first += in_flight) {
        std::array<std::int64_t, in_flight> pixels;
        std::array<Run<Stored, Width>, in_flight> loaded;
        SYCLONE_UNROLL
        for (int ahead = 0; ahead < in_flight; ++ahead) {
          pixels[ahead] = first + ahead < window.taps()
                              ? window.pixel(origin, window.shift(first + ahead))
                              : -1;
          if (pixels[ahead] >= 0)
            loaded[ahead] = image.as<Run<Stored, Width>>()[pixels[ahead] * runs.value() + run];
        }
        SYCLONE_UNROLL
        for (int ahead = 0; ahead < in_flight; ++ahead) {
          if (pixels[ahead] < 0) continue;
          SYCLONE_UNROLL
          for (int lane = 0; lane < Width; ++lane) {
            const auto value = convert<float>(loaded[ahead][lane]);
            // A NaN is neither, so it takes over, and `tops` then stays one.
            const bool wins = is_first || (!(value <= tops[lane]) && !math::isnan(tops[lane]));
            tops[lane] = wins ? value : tops[lane];
            taps[lane] = wins ? first + ahead : taps[lane];
          }
          is_first = false;
        }
      }
    });
    reinterpret_cast<Run<std::uint8_t, Width>*>(winners)[index] = convert_run<std::uint8_t>(taps);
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
    if (problem.kind == StencilProblem::Kind::maximum && window.is_flat() &&
        overlaps_little(window.x) && overlaps_little(window.y)) {
      add_winners(image, y, x, channel, sums);
      return store_run(problem.output, std::int64_t{index} * Width, sums);
    }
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
  static bool overlaps_little(const Window::Axis& axis) {
    return axis.dilation == 1 && axis.kernel.value() <= 2 * axis.stride;
  }

  /// At most two windows along each axis then cover a pixel, and all four are loaded at once.
  void add_winners(std::uint32_t image, std::uint32_t y, std::uint32_t x, std::int32_t channel,
                   Floats<Width>& sums) const {
    const Window& window = problem.window;
    y += window.y.pad_before;
    x += window.x.pad_before;
    const std::int32_t top = strides[1].peel(y);
    const std::int32_t left = strides[0].peel(x);
    visit_float(problem.input.type, [&]<class Stored>(Stored) {
      std::array<Run<Stored, Width>, 4> values{};
      std::array<Run<std::uint8_t, Width>, 4> found{};
      std::array<std::int32_t, 4> taps;
      SYCLONE_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        const std::uint32_t row = y - corner / 2;
        const std::uint32_t column = x - corner % 2;
        const std::int32_t dy = top + corner / 2 * window.y.stride;
        const std::int32_t dx = left + corner % 2 * window.x.stride;
        const std::uint32_t rows = window.y.output.value();
        const std::uint32_t columns = window.x.output.value();
        taps[corner] = dy * window.x.kernel.value() + dx;
        if (row >= rows || column >= columns || dy >= window.y.kernel.value() ||
            dx >= window.x.kernel.value())
          continue;
        const std::int64_t position =
            std::int64_t{(image * rows + row) * columns + column} * problem.channels.value() +
            channel;
        values[corner] =
            *reinterpret_cast<const Run<Stored, Width>*>(problem.input.as<Stored>() + position);
        found[corner] = *reinterpret_cast<const Run<std::uint8_t, Width>*>(winners + position);
      }
      SYCLONE_UNROLL
      for (int at = 0; at < 4 * Width; ++at) {
        if (found[at / Width][at % Width] == taps[at / Width])
          sums[at % Width] += convert<float>(values[at / Width][at % Width]);
      }
    });
  }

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
