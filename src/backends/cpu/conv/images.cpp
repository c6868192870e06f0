#include "backends/cpu/conv/images.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/images.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

using BlendProblem = portable::Blend<float>;

/// Calls `body(position, weight)` for the taps of a point that count, and returns whether any do.
template <bool TakesMaximum, class Body>
HWY_INLINE bool for_each_tap(const BlendProblem& p, std::int64_t point, const Body& body) {
  bool is_any = false;
  for (std::int64_t tap = point * p.taps; tap < (point + 1) * p.taps; ++tap) {
    const std::int64_t position = p.positions[tap];
    if (static_cast<std::uint64_t>(position) >= static_cast<std::uint64_t>(p.length) ||
        (!TakesMaximum && p.weights[tap] == 0))
      continue;
    body(position, p.weights[tap]);
    is_any = true;
  }
  return is_any;
}

template <bool TakesMaximum, int Vectors>
HWY_INLINE void blend_vectors(const BlendProblem& p, std::int64_t point, const float* x, float* y,
                              int count) {
  const std::int64_t inner = p.inner.value();
  Registers<1, Vectors> totals;
  totals.fill(TakesMaximum ? -infinity : -0.0F);
  const bool is_any = for_each_tap<TakesMaximum>(
      p, point, [&](std::int64_t position, float weight) SYCLONE_INLINE_LAMBDA {
        totals.for_each([&](Vec& total, int, int lane) SYCLONE_INLINE_LAMBDA {
          const Vec value = load(x + position * inner + lane, count);
          total = TakesMaximum ? apply<Fn::maximum>(total, value * splat(weight))
                               : hn::MulAdd(value, splat(weight), total);
        });
      });
  if (!is_any) totals.fill(0);
  totals.store_to(y, 0, count);
}

/// With an inner axis of one, lines share the work of reading the taps.
template <bool TakesMaximum, int Lines>
HWY_NOINLINE void blend_lines(const BlendProblem& given, std::int64_t first_tap, std::int64_t count,
                              const float* x, float* y) {
  const BlendProblem p = given;
  const std::int64_t length = p.length;
  const std::int64_t points = p.points.value();
  for (std::int64_t point = 0; point < count; ++point) {
    std::array<float, Lines> totals;
    totals.fill(TakesMaximum ? -infinity : -0.0F);
    const bool is_any = for_each_tap<TakesMaximum>(
        p, first_tap + point, [&](std::int64_t position, float weight) SYCLONE_INLINE_LAMBDA {
          HWY_UNROLL(4)
          for (int line = 0; line < Lines; ++line) {
            const float term = weight * x[line * length + position];
            totals[line] = TakesMaximum ? greater(totals[line], term) : totals[line] + term;
          }
        });
    HWY_UNROLL(4)
    for (int line = 0; line < Lines; ++line) y[line * points + point] = is_any ? totals[line] : 0;
  }
}

template <bool TakesMaximum>
void blend_items(const Blend& kernel, std::int64_t task) {
  const BlendProblem p = kernel.problem;
  const std::int64_t inner = p.inner.value();
  const std::int64_t points = p.points.value();
  const std::int64_t per_batch = p.outer_per_batch.value();
  const std::int64_t together = Blend::together(p);
  const std::int64_t groups = ceil_div(per_batch, together);
  const std::int64_t end = kernel.chunks.end(task);
  for (std::int64_t item = kernel.chunks.begin(task); item < end;) {
    const std::int64_t first = item % points;
    const std::int64_t count = std::min(points - first, end - item);
    const std::int64_t batch = item / points / groups;
    const std::int64_t line = item / points % groups * together;
    const float* x = p.input.as<float>() + (batch * per_batch + line) * p.length * inner;
    float* y =
        p.output.as<float>() + p.place(((batch * per_batch + line) * points + first) * inner);
    const std::int64_t start = batch * points + first;
    item += count;
    if (inner > 1) {
      const std::int64_t run = p.run.value();
      for (std::int64_t point = start; point < start + count; ++point) {
        for (const float* from = x; from < x + inner; from += run, y += p.pitch) {
          std::int64_t lane = 0;
          for (; lane + 4 * lanes <= run; lane += 4 * lanes)
            blend_vectors<TakesMaximum, 4>(p, point, from + lane, y + lane, lanes);
          for (; lane < run; lane += lanes)
            blend_vectors<TakesMaximum, 1>(p, point, from + lane, y + lane,
                                           static_cast<int>(run - lane));
        }
      }
    } else if (line + together <= per_batch) {
      blend_lines<TakesMaximum, Blend::lines_together>(p, start, count, x, y);
    } else {
      for (std::int64_t rest = line; rest < per_batch; ++rest, x += p.length, y += points)
        blend_lines<TakesMaximum, 1>(p, start, count, x, y);
    }
  }
}

void run_blend(const Blend& kernel, std::int64_t task) {
  (kernel.problem.takes_maximum ? blend_items<true> : blend_items<false>)(kernel, task);
}

/// The taps of a window that lie from `lowest` up to but not including `end`.
struct TapRange {
  TapRange(const Window::Axis& axis, std::int32_t output, std::int32_t lowest, std::int32_t end)
      : origin(output * axis.stride - axis.pad_before),
        first(std::max(ceil_div(lowest - origin, axis.dilation), 0)),
        count(std::max(std::min(ceil_div(end - origin, axis.dilation), axis.kernel.value()) - first,
                       0)) {}

  std::int32_t origin;
  std::int32_t first;
  std::int32_t count;
};

/// One axis's factor of `StencilProblem::divisor`.
float share_of_divisor(StencilProblem::Kind kind, const Window::Axis& axis, std::int32_t output) {
  using enum StencilProblem::Kind;
  if (kind == average) return static_cast<float>(TapRange(axis, output, 0, axis.input).count);
  if (kind != average_with_padding) return 1;
  return static_cast<float>(
      TapRange(axis, output, -axis.pad_before, axis.input + axis.pad_after).count);
}

HWY_INLINE Vec load_strided(const float* from, std::int32_t stride) {
  if (stride == 1) return load(from);
  if (stride == 2) return hn::ConcatEven(tag, load(from + lanes), load(from));
  return hn::GatherIndex(tag, from, hn::Mul(hn::Iota(int_tag, 0), hn::Set(int_tag, stride)));
}

template <Fn F>
void pool_rows(const PoolRows& kernel, std::int64_t task) {
  const StencilProblem& p = kernel.problem;
  const Window::Axis x = p.window.x;
  const Window::Axis y = p.window.y;
  const Vec neutral = splat(neutral_element<float>(F));
  const std::int64_t outputs = x.output.value();
  float* const divisors = scratch<float>();
  float* const line = divisors + PoolRows::max_width + lanes;
  std::fill_n(line, PoolRows::padded_width(x) + lanes * x.stride, neutral_element<float>(F));
  if (F == Fn::add) {
    for (int column = 0; column < outputs; ++column)
      divisors[column] = share_of_divisor(p.kind, x, column);
  }
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    auto image = static_cast<std::uint32_t>(item);
    const std::int32_t row = y.output.peel(image);
    const TapRange rows(y, row, 0, y.input);
    const std::int64_t top = std::int64_t{image} * y.input + rows.origin + rows.first * y.dilation;
    const std::int64_t step = std::int64_t{y.dilation} * x.input;
    const float* const input = p.input.as<float>();
    for_each_vector(x.input, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      const auto tap = [&](int number) SYCLONE_INLINE_LAMBDA {
        return load(input + top * x.input + number * step + index, count,
                    neutral_element<float>(F));
      };
      Vec total = rows.count > 0 ? tap(0) : neutral;
      for (int number = 1; number < rows.count; ++number) total = apply<F>(total, tap(number));
      store(total, line + x.pad_before + index);
    });
    const Vec height = splat(F == Fn::add ? share_of_divisor(p.kind, y, row) : 1);
    float* const output = p.output.as<float>() + item * outputs;
    for_each_vector(outputs, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      const float* const first = line + index * x.stride;
      Vec total = load_strided(first, x.stride);
      for (int tap = 1; tap < x.kernel.value(); ++tap)
        total = apply<F>(total, load_strided(first + tap * x.dilation, x.stride));
      store(F == Fn::add ? total / (height * load(divisors + index)) : total, output + index,
            count);
    });
  }
}

void run_pool_rows(const PoolRows& kernel, std::int64_t task) {
  const bool takes_maximum = kernel.problem.kind == StencilProblem::Kind::maximum;
  (takes_maximum ? pool_rows<Fn::maximum> : pool_rows<Fn::add>)(kernel, task);
}

HWY_INLINE void add_row(const float* from, float* to, std::int64_t stride, std::int64_t size) {
  if (stride != 1 || size < lanes) {
    for (std::int64_t index = 0; index < size; ++index) to[index * stride] += from[index];
    return;
  }
  // The last vector may overlap the one before it, so it is read first.
  const Vec last = load(to + size - lanes) + load(from + size - lanes);
  for (std::int64_t index = 0; index + lanes < size; index += lanes)
    store(load(to + index) + load(from + index), to + index);
  store(last, to + size - lanes);
}

void run_col2im(const Col2Im& kernel, std::int64_t task) {
  const Col2ImProblem& p = kernel.problem;
  const Window& w = p.window;
  const std::int64_t pixels = std::int64_t{w.z.input} * w.y.input * w.x.input;
  const std::int32_t width = w.x.output.value();
  for (auto plane = kernel.chunks.begin(task); plane < kernel.chunks.end(task); ++plane) {
    float* const image = p.image.as<float>() + plane * pixels;
    std::fill_n(image, pixels, 0.0F);
    for (std::int32_t tap = 0; tap < w.taps(); ++tap) {
      const Window::Point shift = w.shift(tap);
      const std::int32_t lead = w.x.pad_before - shift.x;
      const std::int32_t first = std::max(ceil_div(lead, w.x.stride), 0);
      const std::int32_t size = std::min(ceil_div(w.x.input + lead, w.x.stride), width) - first;
      const float* from = p.columns.as<float>() + (plane * w.taps() + tap) * p.windows() + first;
      for (std::int32_t z = 0; size > 0 && z < w.z.output.value(); ++z) {
        for (std::int32_t y = 0; y < w.y.output.value(); ++y, from += width) {
          const std::int32_t pixel =
              w.pixel({0, z * w.z.stride - w.z.pad_before, y * w.y.stride - w.y.pad_before,
                       first * w.x.stride - w.x.pad_before},
                      shift);
          if (pixel >= 0) add_row(from, image + pixel, w.x.stride, size);
        }
      }
    }
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_blend);
HWY_EXPORT(run_pool_rows);
HWY_EXPORT(run_col2im);

void Blend::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_blend)(*this, task); }
void PoolRows::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_pool_rows)(*this, task); }
void Col2Im::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_col2im)(*this, task); }

}  // namespace syclone::cpu
#endif
