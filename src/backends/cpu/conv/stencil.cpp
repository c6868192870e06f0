// Pooling and depthwise convolution, with the channels across the vector lanes.
#include <array>
#include <cstdint>

#include "backends/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/stencil.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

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

/// Computes `Vectors` vectors, of `count` lanes, for `Pixels` neighbours that have the same taps.
template <Kind K, int Pixels, int Vectors>
HWY_INLINE void fold_block(const StencilProblem& p, const Taps& taps, const float* input,
                           std::int64_t position, int channel, int count) {
  const std::int64_t channels = p.channels.value();
  const std::int64_t step = p.window.x.stride * channels;
  Registers<Pixels, Vectors> totals;
  totals.fill(K == Kind::maximum ? -infinity : 0);
  for (int tap = 0; tap < taps.count; ++tap) {
    const float* values = input + taps.input[tap] + channel;
    totals.for_each([&](Vec& total, int pixel, int lane) SYCLONE_INLINE_LAMBDA {
      const Vec value = load(values + pixel * step + lane, count);
      if constexpr (K == Kind::weighted) {
        accumulate(total, value,
                   load(p.weights.as<float>() + taps.weight[tap] + channel + lane, count));
      } else {
        total = apply<(K == Kind::maximum ? Fn::maximum : Fn::add)>(total, value);
      }
    });
  }
  if constexpr (K == Kind::weighted) {
    totals.finish(p.epilogue, channel, position + channel, channels, count);
  } else if constexpr (K == Kind::average) {
    totals.for_each([&](Vec& total, int, int)
                        SYCLONE_INLINE_LAMBDA { total = hn::Mul(total, splat(taps.reciprocal)); });
  }
  totals.store_to(p.output.as<float>() + position + channel, channels, count);
}

template <Kind K, int Pixels, int Vectors>
HWY_NOINLINE void fold_channels(const StencilProblem& p, const Taps& taps, const float* input,
                                std::int64_t pixel) {
  const int channels = p.channels.value();
  const std::int64_t position = pixel * channels;
  int channel = 0;
  for (; channel + Vectors * lanes <= channels; channel += Vectors * lanes) {
    fold_block<K, Pixels, Vectors>(p, taps, input, position, channel, lanes);
  }
  for (; channel < channels; channel += lanes) {
    fold_block<K, Pixels, 1>(p, taps, input, position, channel, channels - channel);
  }
  finish_stored(p.epilogue, p.output.as<float>() + position, std::int64_t{Pixels} * channels);
}

/// Calls `body(taps, pixel, count)` for runs of output pixels. Within one, a window is its
/// neighbour's, moved by one stride.
template <class Body>
HWY_INLINE void for_each_run(const StencilProblem& p, std::int64_t first, std::int64_t end,
                             const Body& body) {
  const Window::Axis& x = p.window.x;
  const int reach = (x.kernel.value() - 1) * x.dilation;
  Taps taps;
  for (std::int64_t pixel = first; pixel < end;) {
    const Window::Point origin = p.window.origin(pixel);
    const bool inside = origin.x >= 0 && origin.x + reach < x.input;
    const std::int64_t run = std::min<std::int64_t>(
        inside ? (x.input - 1 - reach - origin.x) / x.stride + 1 : 1, end - pixel);
    taps.find(p, origin);
    body(taps, pixel, run);
    pixel += run;
  }
}

template <Kind K>
void fold_pixels(const StencilProblem& p, std::int64_t first, std::int64_t end) {
  constexpr int together = 4;
  const std::int64_t step = std::int64_t{p.window.x.stride} * p.channels.value();
  const float* input = p.input.as<float>();
  for_each_run(p, first, end,
               [&](const Taps& taps, std::int64_t pixel, std::int64_t run) SYCLONE_INLINE_LAMBDA {
                 std::int64_t done = 0;
                 for (; done + together <= run; done += together)
                   fold_channels<K, together, 2>(p, taps, input + done * step, pixel + done);
                 for (; done < run; ++done)
                   fold_channels<K, 1, 4>(p, taps, input + done * step, pixel + done);
               });
}

void run_stencil(const Stencil& stencil, std::int64_t task) {
  const Kind kind = stencil.problem.kind;
  const auto fold = kind == Kind::weighted  ? fold_pixels<Kind::weighted>
                    : kind == Kind::maximum ? fold_pixels<Kind::maximum>
                                            : fold_pixels<Kind::average>;
  fold(stencil.problem, stencil.chunks.begin(task), stencil.chunks.end(task));
}

/// Adds one vector of a window's seed to its taps, which lie `shift` further on.
HWY_INLINE void spread_vector(const Spread& kernel, const Taps& taps, std::int64_t shift,
                              std::int64_t channel, Vec seed, std::int64_t count) {
  const StencilProblem& p = kernel.problem;
  const auto add = [&](int tap, Vec term) SYCLONE_INLINE_LAMBDA {
    float* const to = p.output.as<float>() + taps.input[tap] + shift + channel;
    store(hn::Add(load(to, count), term), to, count);
  };
  if (p.kind != Kind::maximum) {
    for (int tap = 0; tap < taps.count; ++tap) {
      add(tap, hn::Mul(seed, p.kind == Kind::weighted
                                 ? load(p.weights.as<float>() + taps.weight[tap] + channel, count)
                                 : splat(taps.reciprocal)));
    }
    return;
  }
  const auto value = [&](int tap) SYCLONE_INLINE_LAMBDA {
    return load(kernel.image + taps.input[tap] + shift + channel, count);
  };
  Vec top = splat(-infinity);
  for (int tap = 0; tap < taps.count; ++tap) top = apply<Fn::maximum>(top, value(tap));
  // The first tap that holds the maximum, or a NaN, leaves nothing of the seed to the others.
  for (int tap = 0; tap < taps.count; ++tap) {
    const auto wins = hn::Or(hn::Eq(value(tap), top), hn::IsNaN(value(tap)));
    add(tap, hn::IfThenElseZero(wins, seed));
    seed = hn::IfThenZeroElse(wins, seed);
  }
}

void run_spread(const Spread& kernel, std::int64_t task) {
  const StencilProblem& p = kernel.problem;
  const Window& window = p.window;
  const std::int64_t channels = p.channels.value();
  const std::int64_t strips = ceil_div<std::int64_t>(channels, Spread::strip);
  const std::int64_t inputs = std::int64_t{window.z.input} * window.y.input * window.x.input;
  const std::int64_t outputs =
      std::int64_t{window.z.output.value()} * window.y.output.value() * window.x.output.value();
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    const std::int64_t image = item / strips;
    const std::int64_t first = item % strips * Spread::strip;
    const std::int64_t size = std::min<std::int64_t>(Spread::strip, channels - first);
    for (std::int64_t pixel = image * inputs; pixel < (image + 1) * inputs; ++pixel)
      std::fill_n(p.output.as<float>() + pixel * channels + first, size, 0.0F);
    for_each_run(p, image * outputs, (image + 1) * outputs,
                 [&](const Taps& taps, std::int64_t pixel, std::int64_t run) SYCLONE_INLINE_LAMBDA {
                   for (std::int64_t done = 0; done < run; ++done) {
                     const float* seeds = p.input.as<float>() + (pixel + done) * channels + first;
                     for_each_vector(
                         size, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
                           spread_vector(kernel, taps, done * window.x.stride * channels,
                                         first + index, load(seeds + index, count), count);
                         });
                   }
                 });
  }
}

constexpr int summed_taps = 3;

/// Adds the products of a run of pixels to the sums of up to `summed_taps`, from `first` on.
HWY_INLINE void sum_taps(const StencilProblem& p, const Taps& taps, int first, const float* seeds,
                         std::int64_t run, float* sums) {
  const std::int64_t channels = p.channels.value();
  const std::int64_t step = p.window.x.stride * channels;
  std::array<const float*, summed_taps> values;
  for (int tap = 0; tap < summed_taps; ++tap)
    values[tap] = p.input.as<float>() + taps.input[std::min(first + tap, taps.count - 1)];
  for_each_vector(channels, [&](std::int64_t channel, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    Registers<summed_taps, 1> totals;
    totals.fill(0);
    for (std::int64_t pixel = 0; pixel < run; ++pixel) {
      const Vec seed = load(seeds + pixel * channels + channel, count);
      totals.for_each([&](Vec& total, int tap, int) SYCLONE_INLINE_LAMBDA {
        total = hn::MulAdd(seed, load(values[tap] + pixel * step + channel, count), total);
      });
    }
    totals.for_each([&](Vec& total, int tap, int) SYCLONE_INLINE_LAMBDA {
      if (first + tap >= taps.count) return;
      float* const to = sums + taps.weight[first + tap] + channel;
      store(hn::Add(load(to, count), total), to, count);
    });
  });
}

void run_sum_taps(const SumTaps& kernel, std::int64_t task) {
  const StencilProblem& p = kernel.problem;
  const std::int64_t size = std::int64_t{p.window.taps()} * p.channels.value();
  float* const sums = p.output.as<float>() + task * size;
  std::fill_n(sums, size, 0.0F);
  const std::int64_t first = task * SumTaps::part_pixels;
  for_each_run(p, first, std::min<std::int64_t>(first + SumTaps::part_pixels, p.pixels),
               [&](const Taps& taps, std::int64_t pixel, std::int64_t run) SYCLONE_INLINE_LAMBDA {
                 for (int tap = 0; tap < taps.count; tap += summed_taps)
                   sum_taps(p, taps, tap, kernel.seed + pixel * p.channels.value(), run, sums);
               });
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_stencil);
HWY_EXPORT(run_spread);
HWY_EXPORT(run_sum_taps);

void Stencil::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_stencil)(*this, task); }
void Spread::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_spread)(*this, task); }
void SumTaps::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_sum_taps)(*this, task); }

}  // namespace syclone::cpu
#endif
