#include "backends/cpu/conv/depthwise.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "core/memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// The input lines under an output line's window. Null in the padding.
using Lines = std::array<const float*, Depthwise::max_window>;

/// A last block of pixels, or vector of channels, overlaps the one before it.
/// In groups, each of a group's inputs in turn is spread over the group's lanes.
template <int Taps, int Stride, int Pixels, bool HasGroups>
HWY_NOINLINE void convolve_line(const StencilProblem& p, const Lines& lines, float* to,
                                std::int64_t position, int group_width) {
  const int members = HasGroups ? group_width : 1;
  const auto leaders = hn::And(hn::Iota(int_tag, 0), hn::Set(int_tag, -members));
  constexpr int span = (Pixels - 1) * Stride + Taps;
  const Window::Axis& axis = p.window.x;
  const std::int64_t channels = p.channels.value();
  const Epilogue epilogue = p.epilogue;
  const float* const padding = zeros();
  // Lines in the padding lie at the ends, and are left out.
  int top = 0;
  int bottom = p.window.y.kernel.value();
  while (top < bottom && lines[top] == nullptr) ++top;
  while (top < bottom && lines[bottom - 1] == nullptr) --bottom;

  std::array<std::array<const float*, span>, Depthwise::max_window> pixels;
  for (int next = 0; next < axis.output.value(); next += Pixels) {
    const std::int64_t x = std::min(next, axis.output.value() - Pixels);
    const auto left = static_cast<int>(x * Stride - axis.pad_before);
    for (int y = top; y < bottom; ++y) {
      HWY_UNROLL(24)
      for (int index = 0; index < span; ++index)
        pixels[y][index] = lines[y] + (left + index) * channels;
      for (int index = 0; index < std::min(-left, span); ++index) pixels[y][index] = padding;
      for (int index = std::max(axis.input - left, 0); index < span; ++index)
        pixels[y][index] = padding;
    }
    for (std::int64_t first = 0; first < channels; first += lanes) {
      const std::int64_t channel = std::min(first, channels - lanes);
      Registers<Pixels, 1> sums;
      sums.fill(0);
      const float* weights =
          p.weights.as<float>() + std::int64_t{top} * members * Taps * channels + channel;
      for (int y = top; y < bottom; ++y) {
        for (int member = 0; member < members; ++member) {
          const auto sources = hn::IndicesFromVec(tag, hn::Add(leaders, hn::Set(int_tag, member)));
          std::array<Vec, Taps> taps;
          HWY_UNROLL(8)
          for (int tap = 0; tap < Taps; ++tap, weights += channels) taps[tap] = load(weights);
          HWY_UNROLL(24)
          for (int index = 0; index < span; ++index) {
            Vec value = load(pixels[y][index] + channel);
            if constexpr (HasGroups) value = hn::TableLookupLanes(value, sources);
            sums.for_each([&](Vec& sum, int pixel, int) SYCLONE_INLINE_LAMBDA {
              const int tap = index - pixel * Stride;
              if (0 <= tap && tap < Taps) accumulate(sum, value, taps[tap]);
            });
          }
        }
      }
      sums.finish(epilogue, channel, position + x * channels + channel, channels);
      sums.store_to(to + x * channels + channel, channels);
    }
  }
  finish_stored(epilogue, to, axis.output.value() * channels);
}

using LineKernel = void (*)(const StencilProblem&, const Lines&, float*, std::int64_t, int);

/// Takes the block of pixels that overlaps least.
template <int Taps, int Stride, bool HasGroups = false>
LineKernel choose_block(int pixels) {
  if (pixels < 7) return convolve_line<Taps, Stride, 4, HasGroups>;
  return pixels < 8 || round_up(pixels, 7) < round_up(pixels, 8)
             ? convolve_line<Taps, Stride, 7, HasGroups>
             : convolve_line<Taps, Stride, 8, HasGroups>;
}

LineKernel choose_kernel(const Window::Axis& x, int group_width = 1) {
  const int pixels = x.output.value();
  if (group_width > 1)
    return x.stride == 1 ? choose_block<3, 1, true>(pixels) : choose_block<3, 2, true>(pixels);
  if (x.kernel.value() == 3)
    return x.stride == 1 ? choose_block<3, 1>(pixels) : choose_block<3, 2>(pixels);
  if (x.kernel.value() == 5)
    return x.stride == 1 ? choose_block<5, 1>(pixels) : choose_block<5, 2>(pixels);
  return choose_block<7, 1>(pixels);
}

/// `find` gives an input line by its number over all images.
template <class Find>
HWY_INLINE Lines find_lines(const Window::Axis& axis, std::uint32_t line, const Find& find) {
  const int top = axis.output.peel(line) * axis.stride - axis.pad_before;
  Lines lines{};
  for (int y = 0; y < axis.kernel.value(); ++y) {
    if (axis.contains(top + y)) lines[y] = find(static_cast<int>(line) * axis.input + top + y);
  }
  return lines;
}

void run_depthwise(const Depthwise& kernel, std::int64_t task) {
  const StencilProblem& p = kernel.problem;
  const LineKernel convolve = choose_kernel(p.window.x, kernel.group_width);
  const std::int64_t input_size = std::int64_t{p.window.x.input} * p.channels.value();
  const std::int64_t output_size = std::int64_t{p.window.x.output.value()} * p.channels.value();
  for (auto line = kernel.chunks.begin(task); line < kernel.chunks.end(task); ++line) {
    const Lines lines =
        find_lines(p.window.y, line, [&](int at) { return p.input.as<float>() + at * input_size; });
    convolve(p, lines, p.output.as<float>() + line * output_size, line * output_size,
             kernel.group_width);
  }
}

/// The depthwise stage's input lines that a thread has computed last, and which ones they are.
struct Ring {
  std::array<int, Depthwise::max_window> numbers;
  alignas(allocation_alignment) std::array<float, scratch_bytes / 2 / sizeof(float)> lines;
};

template <class Code>
void widen_line(const Code* from, std::int64_t size, float zero_point, float* to) {
  const hn::Rebind<Code, Tag> codes;
  for (std::int64_t next = 0; next < size; next += lanes) {
    const std::int64_t at = std::min(next, size - lanes);
    store(hn::Sub(hn::ConvertTo(tag, hn::PromoteTo(int_tag, hn::LoadU(codes, from + at))),
                  splat(zero_point)),
          to + at);
  }
}

void run_quantized_depthwise(const QuantizedDepthwise& kernel, std::int64_t task) {
  const StencilProblem& p = kernel.lines.problem;
  const LineKernel convolve = choose_kernel(p.window.x);
  const std::int64_t input_size = std::int64_t{p.window.x.input} * p.channels.value();
  const int output_size = p.window.x.output.value() * p.channels.value();
  const int kept = p.window.y.kernel.value();
  Ring& ring = *scratch<Ring>();
  if (!resume_scratch(&kernel)) ring.numbers.fill(-1);
  float* const steps = ring.lines.data() + kept * input_size;

  const auto input_line = [&](int line) HWY_ATTR -> const float* {
    float* const slot = ring.lines.data() + line % kept * input_size;
    if (std::exchange(ring.numbers[line % kept], line) == line) return slot;
    if (p.input.type == DType::uint8) {
      widen_line(p.input.as<std::uint8_t>() + line * input_size, input_size,
                 kernel.input_zero_point, slot);
    } else {
      widen_line(p.input.as<std::int8_t>() + line * input_size, input_size, kernel.input_zero_point,
                 slot);
    }
    return slot;
  };
  for (auto line = kernel.lines.chunks.begin(task); line < kernel.lines.chunks.end(task); ++line) {
    convolve(p, find_lines(p.window.y, line, input_line), steps, 0, 1);
    store_rounded(
        [&](int index, int count) SYCLONE_INLINE_LAMBDA { return load(steps + index, count); },
        output_size, kernel.output_zero_point, p.output.as<std::uint8_t>() + line * output_size);
  }
}

int count_lanes() { return lanes; }

void run_separable(const Separable& kernel, std::int64_t task) {
  const StencilProblem& p = kernel.middle;
  const LineKernel convolve = choose_kernel(p.window.x);
  const int input_width = p.window.x.input;
  const int output_width = p.window.x.output.value();
  const std::int64_t input_size = std::int64_t{input_width} * p.channels.value();
  const std::int64_t output_size = std::int64_t{output_width} * p.channels.value();
  const int kept = p.window.y.kernel.value();
  Ring& ring = *scratch<Ring>();
  if (!resume_scratch(&kernel)) ring.numbers.fill(-1);
  float* const between = ring.lines.data() + kept * input_size;

  const auto input_line = [&](int line) HWY_ATTR -> const float* {
    if (!kernel.before) return p.input.as<float>() + line * input_size;
    float* const slot = ring.lines.data() + line % kept * input_size;
    if (std::exchange(ring.numbers[line % kept], line) != line) {
      const ProductProblem& product = kernel.before->problem;
      const int row = line * input_width;
      multiply_block(
          *kernel.before, {0, row, input_width, 0, product.n},
          product.a.as<float>() + (product.windowed ? 0 : std::int64_t{row} * product.a_row_stride),
          slot, nullptr);
    }
    return slot;
  };
  convolve(p, find_lines(p.window.y, task, input_line),
           kernel.after ? between : p.output.as<float>() + task * output_size, task * output_size,
           1);
  if (!kernel.after) return;
  const ProductProblem& product = kernel.after->problem;
  const int row = static_cast<int>(task) * output_width;
  multiply_block(*kernel.after, {0, row, output_width, 0, product.n}, between,
                 product.c.as<float>() + std::int64_t{row} * product.c_row_stride, nullptr);
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_depthwise);
HWY_EXPORT(run_quantized_depthwise);
HWY_EXPORT(run_separable);
HWY_EXPORT(count_lanes);

bool Depthwise::supports(const Window& window, std::int64_t channels) {
  constexpr int widest_vector = 16;
  const Window::Axis& y = window.y;
  const Window::Axis& x = window.x;
  const int taps = x.kernel.value();
  return window.is_flat() && y.kernel.value() <= max_window && y.dilation == 1 && x.dilation == 1 &&
         (((taps == 3 || taps == 5) && x.stride <= 2) || (taps == 7 && x.stride == 1)) &&
         x.output.value() >= 4 && widest_vector <= channels && channels <= max_zeros;
}

bool Depthwise::supports_groups(const Window& window, std::int64_t channels, std::int64_t width) {
  return supports(window, channels) && window.x.kernel.value() == 3 &&
         HWY_DYNAMIC_DISPATCH(count_lanes)() % width == 0;
}

void QuantizedDepthwise::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_quantized_depthwise)(*this, task);
}
void Depthwise::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_depthwise)(*this, task); }
void Separable::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_separable)(*this, task); }

}  // namespace syclone::cpu
#endif
