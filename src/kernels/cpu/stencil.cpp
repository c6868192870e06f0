// Pooling and depthwise convolution, with the channels across the vector lanes.
#include <array>
#include <cstdint>

#include "kernels/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/stencil.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

using Kind = StencilProblem::Kind;

/// The taps of one window that fall inside the image, as offsets in elements.
struct Taps {
  std::array<std::int32_t, Stencil::max_taps> input;
  std::array<std::int32_t, Stencil::max_taps> weight;
  int count = 0;
  float reciprocal = 1;  ///< Of the divisor.

  void find(const StencilProblem& p, const Window::Point& origin) {
    count = 0;
    for (int tap = 0; tap < p.window.taps(); ++tap) {
      const std::int32_t pixel = p.window.pixel(origin, p.window.shift(tap));
      if (pixel < 0) continue;
      input[count] = pixel * p.channels.value();
      weight[count++] = tap * p.channels.value();
    }
    reciprocal = 1 / static_cast<float>(p.divisor(origin, count));
  }
};

/// Computes `Vectors` vectors of one pixel's channels, the last of which holds `count` lanes.
template <Kind K, int Vectors>
HWY_INLINE void fold_channels(const StencilProblem& p, const Epilogue& epilogue, const Taps& taps,
                              const float* input, std::int64_t position, int channel, int count) {
  std::array<Vec, Vectors> totals;
  totals.fill(splat(K == Kind::maximum ? -infinity : 0));
  for (int tap = 0; tap < taps.count; ++tap) {
    HWY_UNROLL(4)
    for (int vector = 0; vector < Vectors; ++vector) {
      const int lane = channel + vector * lanes;
      const Vec value = load(input + taps.input[tap] + lane, count);
      if constexpr (K == Kind::weighted) {
        const Vec weight = load(p.weights.as<float>() + taps.weight[tap] + lane, count);
        totals[vector] = hn::MulAdd(value, weight, totals[vector]);
      } else {
        totals[vector] = apply<(K == Kind::maximum ? Fn::maximum : Fn::add)>(totals[vector], value);
      }
    }
  }
  HWY_UNROLL(4)
  for (int vector = 0; vector < Vectors; ++vector) {
    const int lane = channel + vector * lanes;
    const Vec result = K == Kind::weighted
                           ? finish(epilogue, totals[vector], lane, position + lane, count)
                           : hn::Mul(totals[vector], splat(taps.reciprocal));
    store(result, p.output.as<float>() + position + lane, count);
  }
}

template <Kind K>
void fold_pixels(const StencilProblem& p, std::int64_t first, std::int64_t end) {
  const Epilogue epilogue = p.epilogue;  // A copy, which stores to the output cannot alias.
  const Window::Axis& x = p.window.x;
  const int channels = p.channels.value();
  const int reach = (x.kernel.value() - 1) * x.dilation;
  Taps taps;
  const float* input = nullptr;
  for (std::int64_t pixel = first; pixel < end; ++pixel) {
    // Away from the left and right edges, a window is its neighbour's, moved by one stride.
    const Window::Point origin = p.window.origin(pixel);
    if (pixel > first && origin.x >= x.stride && origin.x + reach < x.input) {
      input += std::int64_t{x.stride} * channels;
    } else {
      taps.find(p, origin);
      input = p.input.as<float>();
    }
    const std::int64_t position = pixel * channels;
    int channel = 0;
    for (; channel + 4 * lanes <= channels; channel += 4 * lanes) {
      fold_channels<K, 4>(p, epilogue, taps, input, position, channel, lanes);
    }
    for (; channel < channels; channel += lanes) {
      fold_channels<K, 1>(p, epilogue, taps, input, position, channel, channels - channel);
    }
    finish_stored(epilogue, p.output.as<float>() + position, channels);
  }
}

void run_stencil(const Stencil& stencil, std::int64_t task) {
  const Kind kind = stencil.problem.kind;
  const auto fold = kind == Kind::weighted  ? fold_pixels<Kind::weighted>
                    : kind == Kind::maximum ? fold_pixels<Kind::maximum>
                                            : fold_pixels<Kind::average>;
  fold(stencil.problem, stencil.chunks.begin(task), stencil.chunks.end(task));
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_stencil);

void Stencil::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_stencil)(*this, task); }

}  // namespace syclone::cpu
#endif
