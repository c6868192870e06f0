// Resampling, and windows over images whose channels lie apart. All is in float32.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "ops/movement/portable/sample.hpp"
#include "ops/nn/portable/col2im.hpp"

namespace syclone::cpu {

/// An item is one point, of one outer position or, if the inner axis is short, of several.
struct Blend : Chunked<portable::Blend<float>> {
  static constexpr int lines_together = 4;

  Blend(const portable::Blend<float>& p, int threads)
      : Chunked{p,
                {std::int64_t{batches(p)} * ceil_div(p.outer_per_batch.value(), together(p)) *
                     p.points.value(),
                 std::int64_t{together(p)} * p.inner.value() * std::max(p.taps / 2, 1), threads}} {}
  void run(std::int64_t task) const;

  static int together(const portable::Blend<float>& p) {
    return p.inner.value() == 1 ? lines_together : 1;
  }

 private:
  static std::uint32_t batches(const portable::Blend<float>& p) {
    return p.count / p.inner.value() / p.points.value() / p.outer_per_batch.value();
  }
};

/// Pools flat images of one channel: first down the columns, and then along the row. An item is a
/// row of the result.
struct PoolRows : Chunked<StencilProblem> {
  /// The row that windows slide along, with its padding.
  static std::int64_t padded_width(const Window::Axis& x) {
    const std::int64_t reach =
        std::int64_t{x.output.value()} * x.stride + std::int64_t{x.kernel.value()} * x.dilation;
    return std::max<std::int64_t>(reach, x.pad_before + x.input);
  }
  static constexpr std::int64_t max_width = 1 << 19;
  static constexpr std::int32_t max_stride = 1 << 10;

  PoolRows(const StencilProblem& p, int threads)
      : Chunked{p,
                {p.pixels / p.window.x.output.value(),
                 std::int64_t{p.window.x.input} *
                     (p.window.x.kernel.value() + p.window.y.kernel.value()) / 4,
                 threads}} {}
  void run(std::int64_t task) const;
};

/// An item is a plane.
struct Col2Im : Chunked<Col2ImProblem> {
  Col2Im(const Col2ImProblem& p, int threads)
      : Chunked{p, {p.planes, std::int64_t{p.windows()} * p.window.taps(), threads}} {}
  void run(std::int64_t task) const;
};

}  // namespace syclone::cpu
