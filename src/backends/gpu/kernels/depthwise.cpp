// Depthwise convolution of the usual windows.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"

namespace syclone::gpu {

template <class Stored, int Taps, int Stride, int Pixels>
void prefetch(const Depthwise<Stored, Taps, Stride, Pixels>& kernel, const WorkItem& item) {
  constexpr std::uint32_t line = row_bytes / sizeof(float);
  const StencilProblem& p = kernel.problem;
  const std::uint32_t channels = p.channels.value();
  const std::uint32_t at = sycl::min(item.index(), 1U << 20) * line;
  if (at < channels * p.window.taps()) WorkItem::prefetch(p.weights.as<float>() + at);
  if (at < channels && p.epilogue.bias != nullptr) WorkItem::prefetch(p.epilogue.bias + at);
}

template <class Stored, int Taps, int Stride, int Pixels>
void run(const Depthwise<Stored, Taps, Stride, Pixels>& kernel, const WorkItem& item) {
  constexpr int lines = Depthwise<Stored, Taps, Stride, Pixels>::lines;
  constexpr int span = (Pixels - 1) * Stride + Taps;
  const StencilProblem& p = kernel.problem;
  const Window& window = p.window;
  const int channels = p.channels.value();
  const int width = window.x.output.value();
  const int gap = window.x.dilation;
  std::uint32_t index = item.group_from_end() * stencil_group_size + item.thread();
  const int channel = kernel.quads.peel(index) * quad;
  const int phase = kernel.phases.peel(index);
  const int x = kernel.phase_runs.peel(index) * Pixels * gap + phase;
  if (std::uint64_t{index} * width >= static_cast<std::uint64_t>(p.pixels) || x >= width) return;
  const int position = (static_cast<int>(index) * width + x) * channels + channel;
  const int top = window.y.output.peel(index) * window.y.stride - window.y.pad_before;
  const int left = x * window.x.stride - window.x.pad_before;

  // The padding is read from the nearest pixel and dropped, as a branch would make each load wait
  // for the one before it.
  std::array<std::uint32_t, span> offsets;
#pragma unroll
  for (int dx = 0; dx < span; ++dx)
    offsets[dx] = sycl::clamp(left + dx * gap, 0, window.x.input - 1) * channels + channel;

  using Words = sycl::vec<std::uint32_t, sizeof(Stored)>;
  Floats<Pixels * quad> sums{};
#pragma nounroll
  for (int first = 0; first < window.y.kernel.value(); first += lines) {
    const auto y = [&](int dy) { return top + (first + dy) * window.y.dilation; };
    if (lines == 1 && !window.y.contains(y(0))) continue;
    std::array<std::array<Words, span>, lines> stored;
#pragma unroll
    for (int dy = 0; dy < lines; ++dy) {
      const std::uint32_t line = index * window.y.input + sycl::clamp(y(dy), 0, window.y.input - 1);
      const Stored* const start = p.input.as<Stored>() + line * window.x.input * channels;
#pragma unroll
      for (int dx = 0; dx < span; ++dx)
        stored[dy][dx] = *reinterpret_cast<const Words*>(start + offsets[dx]);
    }
#pragma unroll
    for (int dy = 0; dy < lines; ++dy) {
      std::array<Quad, Taps> weights;
#pragma unroll
      for (int dx = 0; dx < Taps; ++dx)
        weights[dx] = load_run<quad>(p.weights.as<float>() +
                                     (((first + dy) * Taps + dx) * channels + channel));
#pragma unroll
      for (int dx = 0; dx < span; ++dx) {
        const std::uint32_t kept =
            window.y.contains(y(dy)) && window.x.contains(left + dx * gap) ? ~0U : 0;
        const Quad values =
            convert_run<float>(sycl::bit_cast<Run<Stored, quad>>(Words(stored[dy][dx] & kept)));
#pragma unroll
        for (int lane = 0; lane < Pixels * quad; ++lane) {
          if (const int tap = dx - lane / quad * Stride; 0 <= tap && tap < Taps)
            sums[lane] = sycl::fma(values[lane % quad], weights[tap][lane % quad], sums[lane]);
        }
      }
    }
  }

  const Epilogue& epilogue = p.epilogue;
  const Quad bias = epilogue.bias != nullptr ? load_run<quad>(epilogue.bias + channel) : Quad{};
#pragma unroll
  for (int lane = 0; lane < Pixels * quad; ++lane)
    sums[lane] = sums[lane] * epilogue.scale + bias[lane % quad];
  const auto for_each_pixel = [&](const auto& body) {
#pragma unroll
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      if (x + pixel * gap < width) body(&sums[pixel * quad], position + pixel * gap * channels);
    }
  };
  if (epilogue.residual) {
    for_each_pixel([&](float* own, int at) {
      const Quad residual = load_run<quad>(epilogue.residual, at);
#pragma unroll
      for (int lane = 0; lane < quad; ++lane) own[lane] += residual[lane];
    });
  }
  activate(epilogue.activation, sums);
  visit_float(p.output.type, [&]<class Result>(Result) {
    for_each_pixel([&](const float* own, int at) {
      store_run(p.output.as<Result>() + at, Quad{{own[0], own[1], own[2], own[3]}});
    });
  });
}

namespace {

template <class T>
bool register_depthwise() {
  if constexpr (sizeof(T) == 2)
    register_kernels(
        KernelList<Depthwise<T, 3, 1, 8>, Depthwise<T, 5, 1, 8>, Depthwise<T, 7, 1, 8>>{});
  return register_kernels(
      KernelList<Depthwise<T, 3, 1, 4>, Depthwise<T, 5, 1, 4>, Depthwise<T, 7, 1, 4>,
                 Depthwise<T, 3, 2, 4>, Depthwise<T, 5, 2, 4>, Depthwise<T, 3, 1, 1>,
                 Depthwise<T, 5, 1, 1>>{});
}

[[maybe_unused]] const bool has_depthwise_kernels =
    register_depthwise<float>() && register_depthwise<Float16>() && register_depthwise<BFloat16>();

}  // namespace
}  // namespace syclone::gpu
