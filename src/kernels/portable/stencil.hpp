#pragma once

#include <cstdint>

#include "kernels/reduce.hpp"
#include "kernels/window.hpp"

namespace syclone::portable {

template <class T>
struct Stencil : StencilProblem {
  std::uint32_t count = pixels * channels.value();

  void operator()(std::uint32_t index) const {
    std::uint32_t output_pixel = index;
    const std::int32_t channel = channels.peel(output_pixel);
    const Window::Point origin = window.origin(output_pixel);
    T total = neutral_element<T>(kind == Kind::maximum ? Fn::maximum : Fn::add);
    std::int32_t inside = 0;
    for (std::int32_t tap = 0; tap < window.taps(); ++tap) {
      const std::int32_t pixel = window.pixel(origin, window.shift(tap));
      if (pixel < 0) continue;
      ++inside;
      T value = input.load<T>(pixel * channels.value() + channel);
      if (kind == Kind::weighted) value *= weights.load<T>(tap * channels.value() + channel);
      total = kind == Kind::maximum ? apply_fusible(Fn::maximum, total, value) : total + value;
    }
    output.store(index, epilogue(total / static_cast<T>(divisor(origin, inside)), channel, index));
  }
};

using stencil_kernels = KernelList<Stencil<float>, Stencil<double>>;

}  // namespace syclone::portable
