#pragma once

#include <cstdint>

#include "ops/kernels/reduce.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::portable {

template <class T>
struct Stencil {
  StencilProblem problem;
  std::uint32_t count = problem.pixels * problem.channels.value();

  void operator()(std::uint32_t index) const {
    using Kind = StencilProblem::Kind;
    const StencilProblem& p = problem;
    std::uint32_t output_pixel = index;
    const std::int32_t channel = p.channels.peel(output_pixel);
    const Window::Point origin = p.window.origin(output_pixel);
    T total = neutral_element<T>(p.kind == Kind::maximum ? Fn::maximum : Fn::add);
    std::int32_t inside = 0;
    for (std::int32_t tap = 0; tap < p.window.taps(); ++tap) {
      const std::int32_t pixel = p.window.pixel(origin, p.window.shift(tap));
      if (pixel < 0) continue;
      ++inside;
      T value = p.input.load<T>(pixel * p.channels.value() + channel);
      if (p.kind == Kind::weighted) value *= p.weights.load<T>(tap * p.channels.value() + channel);
      total = p.kind == Kind::maximum ? apply_fusible(Fn::maximum, total, value) : total + value;
    }
    p.output.store(index,
                   p.epilogue(total / static_cast<T>(p.divisor(origin, inside)), channel, index));
  }
};

using stencil_kernels = KernelList<Stencil<float>, Stencil<double>>;

}  // namespace syclone::portable
