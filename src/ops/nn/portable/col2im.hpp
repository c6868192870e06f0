#pragma once

#include <cstdint>

#include "ops/kernels/window.hpp"

namespace syclone {

/// Adds up dense [plane, tap, window] into the [plane, pixel] that each tap lies on.
struct Col2ImProblem {
  Source columns;
  Sink image;
  Window window;
  std::int32_t planes = 0;

  [[nodiscard]] std::int32_t windows() const {
    return window.z.output.value() * window.y.output.value() * window.x.output.value();
  }
};

namespace portable {

/// An index is a pixel.
template <class T>
struct Col2Im {
  Col2ImProblem p;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const Window& w = p.window;
    T total = 0;
    for (std::int32_t tap = 0; tap < w.taps(); ++tap) {
      auto plane = static_cast<std::int32_t>(index);
      std::int32_t window = 0;
      std::int32_t windows = 1;
      const auto finds = [&](const Window::Axis& axis, std::int32_t shift) {
        const std::int32_t start = plane % axis.input + axis.pad_before - shift;
        plane /= axis.input;
        if (start < 0 || start % axis.stride != 0 || start / axis.stride >= axis.output.value())
          return false;
        window += start / axis.stride * windows;
        windows *= axis.output.value();
        return true;
      };
      const Window::Point shift = w.shift(tap);
      if (finds(w.x, shift.x) && finds(w.y, shift.y) && finds(w.z, shift.z))
        total = fold(Fn::add, total,
                     p.columns.load<T>((std::int64_t{plane} * w.taps() + tap) * windows + window));
    }
    p.image.store(index, total);
  }
};

using col2im_kernels =
    KernelList<Col2Im<float>, Col2Im<double>, Col2Im<std::int64_t>, Col2Im<std::uint64_t>>;

}  // namespace portable
}  // namespace syclone
