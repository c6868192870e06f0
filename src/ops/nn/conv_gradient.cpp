#include "ops/nn/conv_gradient.hpp"

#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/outer.hpp"
#include "ops/nn/pooling_gradient.hpp"

namespace syclone::ops {
namespace {

/// A window of one pixel only skips pixels, which the phases of a transposed convolution would
/// spend products on.
bool only_skips(const Sliding& sliding) {
  return std::ranges::all_of(sliding.axes(), [](const Sliding::Axis& axis) {
    return axis.kernel == 1 && axis.before + axis.after == 0;
  });
}

Value image_gradient(const Conv& conv, Value seed, Value filter, Value image) {
  const Sliding& sliding = conv.sliding;
  if (!conv.uses_gemm(filter.shape()))
    return spread(StencilProblem::Kind::weighted, sliding, seed, image, filter);
  std::vector<TransposedAxis> axes;
  for (const Sliding::Axis& axis : sliding.axes()) axes.push_back(TransposedAxis::covering(axis));
  ir::Graph& graph = seed.graph();
  const std::int64_t spatial = std::ssize(axes);
  if (only_skips(sliding)) {
    Shape steps;
    for (TransposedAxis& axis : axes) steps.push_back(std::exchange(axis.stride, 1));
    const Value compact = convolve_transposed(seed, filter, axes, conv.groups);
    if (sliding.is_pointwise()) return compact;
    Axes places = all_axes(spatial + 1);
    places.erase(places.begin());
    return unslice(compact, graph.integers(Shape(spatial, 0)), shape_of(image, 1, spatial + 1),
                   places, steps, shape_of(image));
  }
  Value whole = convolve_transposed(seed, filter, axes, conv.groups);
  for (std::int64_t index = 0; index < spatial; ++index) {
    const Value size = extent(image, index + 1);
    const Value start = sliding.lead(index, size, extent(seed, index + 1)) +
                        static_cast<double>(axes[index].offset());
    if (start.scalar() != 0 || whole.shape()[index + 1] != image.shape()[index + 1])
      whole = narrow(whole, index + 1, start, start + size);
  }
  return whole;
}

}  // namespace

ir::Type FilterGradient::infer(const ir::Operands& operands) const {
  ir::Dims shape{operands[1].shape.back()};
  for (const Sliding::Axis& axis : conv.sliding.axes()) shape.emplace_back(axis.kernel);
  shape.push_back(floor_div(operands[0].shape.back(), conv.groups));
  return {operands[0].dtype, shape};
}

View FilterGradient::lower(Lowering& lowering) const {
  const View image = dense_input(lowering, 0);
  return correlate(lowering, image, dense_input(lowering, 1), conv.sliding.window(image.shape()));
}

View FilterGradient::correlate(Lowering& lowering, const View& image, const View& seed,
                               const Window& window, std::int64_t tap_pixels) const {
  const auto by_group = [&](const View& dense, std::int64_t pixels) {
    const std::int64_t width = dense.shape().back();
    const std::int64_t rows = dense.layout.size() / std::max<std::int64_t>(width, 1);
    return dense.with(
        {{conv.groups, std::max<std::int64_t>(rows - pixels + 1, 0), width / conv.groups * pixels},
         {width / conv.groups, width, 1},
         dense.layout.offset});
  };
  const View sums =
      launch_outer(lowering.emitter(),
                   {by_group(seed, 1), by_group(image, tap_pixels),
                    conv.sliding.is_pointwise() ? std::nullopt : std::optional(window)},
                   lowering.type().dtype, lowering.factor_type(), lowering.storage());
  return sums.with(sums.layout.reshaped(lowering.shape()).value());
}

Values FilterGradient::gradients(const Pullback& p) const {
  return {image_gradient(conv, p.operand(1), p.seed(), p.operand(0)),
          ir::make<Conv>({p.operand(0), p.seed()}, conv)};
}

Value FilterGradient::decompose(Value result) const {
  const auto by_group = [&](Value rows) {
    const Value parts =
        split_axis(rows, -1, {conv.groups, extent(rows, -1) / static_cast<double>(conv.groups)});
    return move_axis(parts, -2, 0);
  };
  const Value seed = result.input(1);
  const Value windows =
      merge(by_group(merge(gather_windows(result.input(0), conv.sliding, 0), 0, 2)), 2, 4);
  return reshape_like(matmul(swap_last(by_group(merge(seed, 0, seed.rank() - 1))), windows),
                      result);
}

bool is_depthwise_gradient(const FilterGradient& op, const Fit& fit) {
  return computes_in_float(fit.dtype) && product(fit.operands[1].shape) != 0 &&
         !op.conv.uses_gemm(op.infer(fit.operands).shape);
}

View lower_depthwise_gradient(const FilterGradient& op, Lowering& lowering) {
  const View image = dense_input(lowering, 0);
  const View sums = launch_depthwise_filter_gradient(
      lowering.emitter(), image, dense_input(lowering, 1), op.conv.sliding.window(image.shape()));
  const Extents shape = lowering.shape();
  const Layout by_tap = Layout::dense({element_count(shape) / shape.front(), shape.front()});
  return sums.with(by_tap.transposed({1, 0}).reshaped(shape).value());
}

Values Conv::gradients(const Pullback& p) const {
  const Value image = p.operand(0);
  return {p.wanted[0] ? image_gradient(*this, p.seed(), p.operand(1), image) : Value(),
          ir::make<FilterGradient>({image, p.seed()}, *this)};
}

}  // namespace syclone::ops
