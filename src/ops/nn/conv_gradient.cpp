// The gradients of a convolution.
#include <algorithm>

#include "ops/build.hpp"
#include "ops/nn/conv.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/outer.hpp"
#include "backends/cpu/lowerings/products/launcher.hpp"
#include "ops/nn/pooling_gradient.hpp"

namespace syclone::ops {
namespace {


Value image_gradient(const Conv& conv, Value seed, Value filter, Value image);

/// The filter's gradient by Winograd's tiles, if that is faster. See `cpu::WinogradFactors`.
std::optional<View> correlate_in_tiles(Lowering& lowering, const Window& window) {
  constexpr double memory_cost = 22;  // Of writing and reading a float, in multiply-adds.
  Emitter& emit = lowering.emitter();
  const int threads = emit.target().compute_units;
  const View image = dense_input(lowering, 0, DType::float32);
  const View seed = dense_input(lowering, 1, DType::float32);
  const std::int32_t inputs = to_int32(image.shape().back());
  const std::int32_t outputs = to_int32(seed.shape().back());
  if (inputs % 16 != 0 || outputs % 16 != 0 || seed.layout.size() == 0) return std::nullopt;
  const ProductProblem p{.m = to_int32(seed.layout.size() / outputs),
                         .n = outputs,
                         .depth = inputs,
                         .a_row_stride = inputs,
                         .windowed = true,
                         .window = window};
  double least = work_of(p).operations / 2;
  std::optional<cpu::Winograd> best;
  for (const cpu::WinogradTile tile : winograd_tiles(p)) {
    const cpu::Winograd forward(p, tile, threads);
    const double floats =
        tile.positions() * (1.0 * forward.tiles * (inputs + outputs) + 1.0 * inputs * outputs);
    const double cost = forward.operations() / 2 + memory_cost * floats;
    // The largest tile would lose a digit more than the forward pass does.
    if (cost >= least || tile.outputs > 4 || 2 * floats > max_elements) continue;
    least = cost;
    best = forward;
  }
  if (!best) return std::nullopt;

  const cpu::WinogradFactors outline{
      *best, {best->tiles, std::int64_t{inputs + outputs} * best->tile.positions(), threads}};
  const auto allocate = [&](std::int32_t channels) {
    const std::int64_t positions = best->tile.positions();
    const std::int64_t stride = outline.position_stride(channels);
    return emit.allocate(DType::float32, {positions, stride})
        .with({{positions, best->tiles, channels}, {stride, channels, 1}});
  };
  const OuterFactors factors{allocate(outputs), allocate(inputs)};
  const View has_outliers = emit.allocate(DType::boolean, {best->tiles});
  const auto bind_forward = [image, seed, unbound = *best](Binder& bind) {
    cpu::Winograd forward = unbound;
    forward.direct.problem.a = bind.read(image);
    forward.direct.problem.b = bind.read(seed);
    return forward;
  };
  emit.launch([=](Binder& bind) {
    cpu::WinogradFactors kernel = outline;
    kernel.forward = bind_forward(bind);
    kernel.has_outliers = bind.write(has_outliers).as<bool>();
    kernel.seeds = bind.write(factors.a).as<float>();
    kernel.inputs = bind.write(factors.b).as<float>();
    return kernel;
  });
  const View sums = launch_outer(emit, factors, DType::float32, DType::float32, DType::float32);
  View result = emit.allocate(DType::float32, lowering.shape());
  const cpu::Chunks chunks(outputs, std::int64_t{inputs} * best->tile.positions(), threads);
  emit.launch([=](Binder& bind) {
    return cpu::WinogradFilterGradient{bind_forward(bind), chunks,
                                       bind.read(has_outliers).as<bool>(),
                                       bind.read(sums).as<float>(), bind.write(result).as<float>()};
  });
  return result;
}

/// Operands: the image, and the gradient of the convolution's result.
struct FilterGradient final : ir::Op {
  explicit FilterGradient(const Conv& conv) : conv(conv.sliding, conv.groups, {}) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    ir::Dims shape{operands[1].shape.back()};
    for (const Sliding::Axis& axis : conv.sliding.axes()) shape.emplace_back(axis.kernel);
    shape.push_back(floor_div(operands[0].shape.back(), conv.groups));
    return {operands[0].dtype, shape};
  }
  [[nodiscard]] int factors() const override { return 2; }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType dtype = lowering.type().dtype;
    View image = dense_input(lowering, 0);
    const View seed = dense_input(lowering, 1);
    Window window = conv.sliding.window(image.shape());
    const bool is_tuned =
        computes_in_float(dtype) && emit.target().kernels != KernelFamily::portable;
    if (is_tuned && seed.layout.size() != 0 && !conv.uses_gemm(lowering.type().shape))
      return launch_depthwise_filter_gradient(emit, image, seed, window)
          .with(depthwise_layout(lowering));

    if (is_tuned && emit.target().kernels == KernelFamily::cpu && conv.groups == 1) {
      if (const auto result = correlate_in_tiles(lowering, window)) return *result;
    }

    const bool joins = is_tuned && conv.joins_taps(emit.target().kernels, image, window);

    const std::int64_t taps = joins ? std::exchange(window.x.kernel, Divisor(1)).value() : 1;
    if (joins) image = write_padding(emit, image, window, 1, zero(emit, DType::float32));
    const auto by_group = [&](const View& dense, std::int64_t joined) {
      const std::int64_t width = dense.shape().back();
      const std::int64_t rows = dense.layout.size() / std::max<std::int64_t>(width, 1);
      return dense.with({{conv.groups, std::max<std::int64_t>(rows - joined + 1, 0),
                          width / conv.groups * joined},
                         {width / conv.groups, width, 1},
                         dense.layout.offset});
    };
    const View sums =
        launch_outer(emit,
                     {by_group(seed, 1), by_group(image, taps),
                      conv.sliding.is_pointwise() ? std::nullopt : std::optional(window)},
                     dtype, lowering.factor_type(), lowering.storage());

    return sums.with(sums.layout.reshaped(lowering.shape()).value());
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {image_gradient(conv, p.operand(1), p.seed(), p.operand(0)),
            ir::make<Conv>({p.operand(0), p.seed()}, conv)};
  }

  [[nodiscard]] Value decompose(Value result) const override {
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

  Conv conv;

 private:
  /// The filter's shape over [tap, channel].
  static Layout depthwise_layout(const Lowering& lowering) {
    const Extents shape = lowering.shape();
    const Layout by_tap = Layout::dense({element_count(shape) / shape.front(), shape.front()});
    return by_tap.transposed({1, 0}).reshaped(shape).value();
  }
};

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

Values Conv::gradients(const Pullback& p) const {
  const Value image = p.operand(0);
  return {p.wanted[0] ? image_gradient(*this, p.seed(), p.operand(1), image) : Value(),
          ir::make<FilterGradient>({image, p.seed()}, *this)};
}

}  // namespace syclone::ops
