// Pooling and depthwise convolution: a work-item computes some channels of a pixel.
#include <cstdint>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"

namespace syclone::gpu {
namespace {

/// Calls `body(pixel, tap)` for the taps of a window that fall inside the image.
template <class Body>
void for_each_tap(const Window& window, const Window::Point& origin, const Body& body) {
  for (int dz = 0; dz < window.z.kernel.value(); ++dz) {
    const int z = origin.z + dz * window.z.dilation;
    if (!window.z.contains(z)) continue;
    for (int dy = 0; dy < window.y.kernel.value(); ++dy) {
      const int y = origin.y + dy * window.y.dilation;
      if (!window.y.contains(y)) continue;
      const int row = ((origin.image * window.z.input + z) * window.y.input + y) * window.x.input;
      const int first_tap = (dz * window.y.kernel.value() + dy) * window.x.kernel.value();
      for (int dx = 0; dx < window.x.kernel.value(); ++dx) {
        const int x = origin.x + dx * window.x.dilation;
        if (window.x.contains(x)) body(row + x, first_tap + dx);
      }
    }
  }
}

}  // namespace

template <int Width>
void run(const Stencil<Width>& kernel, const WorkItem& item) {
  const StencilProblem& p = kernel;
  using Kind = StencilProblem::Kind;
  const std::uint32_t position = item.index() * Width;
  const int channels = p.channels.value();
  if (position >= static_cast<std::uint32_t>(p.pixels * channels)) return;
  std::uint32_t output_pixel = position;
  const int channel = p.channels.peel(output_pixel);
  const Window::Point origin = p.window.origin(output_pixel);

  const float start = neutral_element<float>(p.kind == Kind::maximum ? Fn::maximum : Fn::add);
  Floats<Width> totals;
  totals.fill(start);
  int inside = 0;
  visit_float(p.input.type, [&]<class Stored>(Stored) {
    const Stored* input = p.input.as<Stored>() + channel;
    if (p.kind == Kind::weighted) {
      for_each_tap(p.window, origin, [&](int pixel, int tap) {
        const auto values = load_run<Width>(input + pixel * channels);
        const auto weights = load_run<Width>(p.weights.as<float>() + tap * channels + channel);
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) totals[lane] += values[lane] * weights[lane];
      });
    } else {
      for_each_tap(p.window, origin, [&](int pixel, int /*tap*/) {
        const auto values = load_run<Width>(input + pixel * channels);
        ++inside;
#pragma unroll
        for (int lane = 0; lane < Width; ++lane) {
          totals[lane] = p.kind == Kind::maximum
                             ? apply_fusible(Fn::maximum, totals[lane], values[lane])
                             : totals[lane] + values[lane];
        }
      });
    }
  });

  if (p.kind == Kind::weighted) {
    const Epilogue& epilogue = p.epilogue;
    if constexpr (Width == quad) {
      totals = finish(epilogue, totals,
                      epilogue.bias != nullptr ? load_run<quad>(epilogue.bias + channel) : Quad{},
                      epilogue.residual ? load_run<quad>(epilogue.residual, position) : Quad{});
    } else {
      totals[0] = epilogue(totals[0], channel, position);
    }
  } else if (p.kind != Kind::maximum) {
    const float reciprocal = 1 / static_cast<float>(p.divisor(origin, inside));
#pragma unroll
    for (float& total : totals) total *= reciprocal;
  }
  store_run(p.output, position, totals);
}

template <int Taps>
void run(const MaxPool<Taps>& kernel, const WorkItem& item) {
  const StencilProblem& p = kernel.problem;
  const Window& window = p.window;
  const std::uint32_t index = item.group_from_end() * stencil_group_size + item.thread();
  std::uint32_t pixel = index;
  const int vector = kernel.vectors.peel(pixel);
  if (pixel >= static_cast<std::uint32_t>(p.pixels)) return;
  const Window::Point origin = window.origin(pixel);

  // A tap in the padding repeats the nearest one in the image.
  std::array<Bits, Taps * Taps> taps;
#pragma unroll
  for (int tap = 0; tap < Taps * Taps; ++tap) {
    const int y = sycl::clamp(origin.y + tap / Taps, 0, window.y.input - 1);
    const int x = sycl::clamp(origin.x + tap % Taps, 0, window.x.input - 1);
    taps[tap] = p.input.as<Bits>()[((origin.image * window.y.input + y) * window.x.input + x) *
                                       kernel.vectors.value() +
                                   vector];
  }
  visit_float(p.input.type, [&]<class Stored>(Stored) {
    constexpr int width = vector_bytes / sizeof(Stored);
    Floats<width> tops = unpack<Stored>(taps[0]);
#pragma unroll
    for (int tap = 1; tap < Taps * Taps; ++tap) {
      const Floats<width> values = unpack<Stored>(taps[tap]);
#pragma unroll
      for (int lane = 0; lane < width; ++lane) tops[lane] = greater(tops[lane], values[lane]);
    }
    store_run(p.output, std::int64_t{index} * width, tops);
  });
}

namespace {
[[maybe_unused]] const bool has_stencil_kernels =
    register_kernels(KernelList<Stencil<1>, Stencil<quad>, MaxPool<2>, MaxPool<3>>{});
}

}  // namespace syclone::gpu
