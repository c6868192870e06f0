#include "backends/cpu/nn/group_norm.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nn/group_norm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

struct PixelRange {
  PixelRange(const GroupNormProblem& p, std::int64_t item)
      : image(item / GroupNorm::parts(p)),
        first(item % GroupNorm::parts(p) * GroupNorm::part_pixels),
        count(std::min<std::int64_t>(GroupNorm::part_pixels, p.pixels - first)),
        position((image * p.pixels + first) * p.channels) {}

  std::int64_t image;
  std::int64_t first;
  std::int64_t count;
  std::int64_t position;
};

/// Distances are taken from the first pixel, so that equal elements give exactly their value.
void summarise_part(const GroupNorm& kernel, std::int64_t item) {
  const GroupNormProblem& p = kernel.problem;
  const PixelRange part(p, item);
  const std::int64_t channels = p.channels;
  const float* const pivots = p.input.as<float>() + part.position;
  float* const sums = kernel.made + 2 * item * channels;
  float* const squares = sums + channels;
  std::fill_n(sums, 2 * channels, 0.0F);
  constexpr std::int64_t together = 8;
  for (std::int64_t first = 0; first < part.count; first += together) {
    const std::int64_t end = std::min(first + together, part.count);
    for_each_vector(channels, [&](std::int64_t at, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      const Vec pivot = load(pivots + at, count);
      Vec sum = splat(0);
      Vec square = splat(0);
      for (std::int64_t pixel = first; pixel < end; ++pixel) {
        const Vec distance = hn::Sub(load(pivots + pixel * channels + at, count), pivot);
        sum = hn::Add(sum, distance);
        square = hn::MulAdd(distance, distance, square);
      }
      store(hn::Add(load(sums + at, count), sum), sums + at, count);
      store(hn::Add(load(squares + at, count), square), squares + at, count);
    });
  }
  for_each_vector(channels, [&](std::int64_t at, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    const Vec sum = load(sums + at, count);
    const Vec shift = hn::Div(sum, splat(static_cast<float>(part.count)));
    store(hn::Add(load(pivots + at, count), shift), sums + at, count);
    store(hn::NegMulAdd(sum, shift, load(squares + at, count)), squares + at, count);
  });
}

void merge_group(const GroupNorm& kernel, std::int64_t item) {
  const GroupNormProblem& p = kernel.problem;
  const std::int64_t parts = GroupNorm::parts(p);
  const std::int64_t image = item * p.group_channels / p.channels;
  const std::int64_t first = item * p.group_channels % p.channels;
  const float* means = kernel.given + 2 * image * parts * p.channels + first;
  const double pivot = means[0];
  double sum = 0;
  double squares = 0;
  for (std::int64_t part = 0; part < parts; ++part, means += std::int64_t{2} * p.channels) {
    const auto count = static_cast<double>(
        std::min<std::int64_t>(GroupNorm::part_pixels, p.pixels - part * GroupNorm::part_pixels));
    for (int member = 0; member < p.group_channels; ++member) {
      const double distance = means[member] - pivot;
      sum += count * distance;
      squares += means[p.channels + member] + count * distance * distance;
    }
  }
  const double size = static_cast<double>(p.pixels) * p.group_channels;
  const double variance = std::max((squares - sum * sum / size) / size, 0.0);
  const double factor = 1 / std::sqrt(variance + p.epsilon);
  float* const to = kernel.made + 2 * image * p.channels;
  for (std::int64_t channel = first; channel < first + p.group_channels; ++channel) {
    to[channel] = static_cast<float>(pivot + sum / size);
    to[p.channels + channel] = static_cast<float>(factor * p.scale[channel]);
  }
}

void normalize_part(const GroupNorm& kernel, std::int64_t item) {
  const GroupNormProblem& p = kernel.problem;
  const PixelRange part(p, item);
  const std::int64_t channels = p.channels;
  const float* const means = kernel.given + 2 * part.image * channels;
  const float* const bias = p.bias;
  const Epilogue epilogue{.activation = p.activation};
  const float* from = p.input.as<float>() + part.position;
  float* to = p.output.as<float>() + part.position;
  for (std::int64_t pixel = 0; pixel < part.count; ++pixel, from += channels, to += channels) {
    for_each_vector(channels, [&](std::int64_t at, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      const Vec y = hn::MulAdd(hn::Sub(load(from + at, count), load(means + at, count)),
                               load(means + channels + at, count), load(bias + at, count));
      store(clamp(y, splat(epilogue.activation.lowest), splat(epilogue.activation.highest)),
            to + at, count);
    });
    finish_stored(epilogue, to, channels);
  }
}

void run_group_norm(const GroupNorm& kernel, std::int64_t task) {
  const auto step = kernel.step == GroupNorm::Step::summarise ? summarise_part
                    : kernel.step == GroupNorm::Step::merge   ? merge_group
                                                              : normalize_part;
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item)
    step(kernel, item);
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_group_norm);

void GroupNorm::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_group_norm)(*this, task); }

}  // namespace syclone::cpu
#endif
