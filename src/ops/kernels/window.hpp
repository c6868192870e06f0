// Sliding windows over channels-last images of up to three dimensions.
#pragma once

#include <array>
#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/epilogue.hpp"
#include "ops/kernels/index.hpp"

namespace syclone {

/// Depth, height and width; an image with fewer axes has leading ones of extent 1.
struct Window {
  struct Axis {
    std::int32_t input = 1;
    Divisor output;
    Divisor kernel;
    std::int32_t stride = 1;
    std::int32_t dilation = 1;
    std::int32_t pad_before = 0;
    std::int32_t pad_after = 0;

    [[nodiscard]] bool contains(std::int32_t position) const {
      return static_cast<std::uint32_t>(position) < static_cast<std::uint32_t>(input);
    }
  };

  /// An input position, which may lie in the padding.
  struct Point {
    std::int32_t image;
    std::int32_t z;
    std::int32_t y;
    std::int32_t x;
  };

  Axis z;
  Axis y;
  Axis x;

  [[nodiscard]] std::int32_t taps() const {
    return z.kernel.value() * y.kernel.value() * x.kernel.value();
  }

  /// Whether it has no third axis to speak of.
  [[nodiscard]] bool is_flat() const {
    return z.input == 1 && z.output.value() == 1 && z.kernel.value() == 1 && z.pad_before == 0;
  }

  /// The first tap of an output pixel's window.
  [[nodiscard]] Point origin(std::uint32_t pixel) const {
    const std::int32_t column = x.output.peel(pixel);
    const std::int32_t row = y.output.peel(pixel);
    const std::int32_t plane = z.output.peel(pixel);
    return {static_cast<std::int32_t>(pixel), plane * z.stride - z.pad_before,
            row * y.stride - y.pad_before, column * x.stride - x.pad_before};
  }

  /// How far a tap lies from its window's origin.
  [[nodiscard]] Point shift(std::uint32_t tap) const {
    const std::int32_t column = x.kernel.peel(tap);
    const std::int32_t row = y.kernel.peel(tap);
    return {0, static_cast<std::int32_t>(tap) * z.dilation, row * y.dilation, column * x.dilation};
  }

  /// The input pixel at `origin` plus `shift`, or -1 in the padding.
  [[nodiscard]] std::int32_t pixel(const Point& origin, const Point& shift) const {
    const std::int32_t plane = origin.z + shift.z;
    const std::int32_t row = origin.y + shift.y;
    const std::int32_t column = origin.x + shift.x;
    if (!z.contains(plane) || !y.contains(row) || !x.contains(column)) return -1;
    return ((origin.image * z.input + plane) * y.input + row) * x.input + column;
  }

  /// How many taps lie in the image or its declared padding. A rounded-up output has others.
  [[nodiscard]] std::int32_t padded_taps(const Point& origin) const {
    const auto along = [](const Axis& axis, std::int32_t start) {
      const std::int32_t fitting = ceil_div(axis.input + axis.pad_after - start, axis.dilation);
      return fitting < axis.kernel.value() ? fitting : axis.kernel.value();
    };
    return along(z, origin.z) * along(y, origin.y) * along(x, origin.x);
  }
};

/// Pooling and depthwise convolution: each channel's window becomes one element.
struct StencilProblem {
  enum class Kind : std::uint8_t { maximum, average, average_with_padding, sum, weighted };

  Kind kind = Kind::maximum;
  Source input;
  Source weights;  ///< [tap][channel], for `weighted`.
  Sink output;
  Window window;
  std::int32_t pixels = 0;  ///< Of the output, over all images.
  Divisor channels;
  Epilogue epilogue;

  /// What the sum of a window with `inside` taps in the image is divided by.
  [[nodiscard]] std::int32_t divisor(const Window::Point& origin, std::int32_t inside) const {
    if (kind == Kind::average) return inside;
    return kind == Kind::average_with_padding ? window.padded_taps(origin) : 1;
  }
};

}  // namespace syclone
