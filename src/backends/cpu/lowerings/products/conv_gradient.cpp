// The gradient of a convolution's filter on the CPU.
#include "ops/nn/conv_gradient.hpp"
#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/lowerings/products/conv.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/outer.hpp"

namespace syclone::cpu {
namespace {

/// The filter's gradient by Winograd's tiles, if that is faster. See `WinogradFactors`.
std::optional<View> correlate_in_tiles(Lowering& lowering, const Window& window) {
  constexpr double memory_cost = 22;  // Of writing and reading a float, in multiply-adds.
  Emitter& emit = lowering.emitter();
  const int threads = emit.target().compute_units;
  const View image = ops::dense_input(lowering, 0, DType::float32);
  const View seed = ops::dense_input(lowering, 1, DType::float32);
  const std::int32_t inputs = to_int32(image.shape().back());
  const std::int32_t outputs = to_int32(seed.shape().back());
  if (inputs % 16 != 0 || outputs % 16 != 0 || seed.layout.size() == 0) return std::nullopt;
  const ProductProblem p{.m = to_int32(seed.layout.size() / outputs),
                         .n = outputs,
                         .depth = inputs,
                         .a_row_stride = inputs,
                         .windowed = true,
                         .window = window};
  double least = ops::work_of(p).operations / 2;
  std::optional<Winograd> best;
  for (const WinogradTile tile : winograd_tiles(p)) {
    const Winograd forward(p, tile, threads);
    const double floats =
        tile.positions() * (1.0 * forward.tiles * (inputs + outputs) + 1.0 * inputs * outputs);
    const double cost = forward.operations() / 2 + memory_cost * floats;
    // The largest tile would lose a digit more than the forward pass does.
    if (cost >= least || tile.outputs > 4 || 2 * floats > max_elements) continue;
    least = cost;
    best = forward;
  }
  if (!best) return std::nullopt;

  const WinogradFactors outline{
      *best, {best->tiles, std::int64_t{inputs + outputs} * best->tile.positions(), threads}};
  const auto allocate = [&](std::int32_t channels) {
    const std::int64_t positions = best->tile.positions();
    const std::int64_t stride = outline.position_stride(channels);
    return emit.allocate(DType::float32, {positions, stride})
        .with({{positions, best->tiles, channels}, {stride, channels, 1}});
  };
  const ops::OuterFactors factors{allocate(outputs), allocate(inputs)};
  const View has_outliers = emit.allocate(DType::boolean, {best->tiles});
  const auto bind_forward = [image, seed, unbound = *best](Binder& bind) {
    Winograd forward = unbound;
    forward.direct.problem.a = bind.read(image);
    forward.direct.problem.b = bind.read(seed);
    return forward;
  };
  emit.launch([=](Binder& bind) {
    WinogradFactors kernel = outline;
    kernel.forward = bind_forward(bind);
    kernel.has_outliers = bind.write(has_outliers).as<bool>();
    kernel.seeds = bind.write(factors.a).as<float>();
    kernel.inputs = bind.write(factors.b).as<float>();
    return kernel;
  });
  const View sums =
      ops::launch_outer(emit, factors, DType::float32, DType::float32, DType::float32);
  View result = emit.allocate(DType::float32, lowering.shape());
  const Chunks chunks(outputs, std::int64_t{inputs} * best->tile.positions(), threads);
  emit.launch([=](Binder& bind) {
    return WinogradFilterGradient{bind_forward(bind), chunks, bind.read(has_outliers).as<bool>(),
                                  bind.read(sums).as<float>(), bind.write(result).as<float>()};
  });
  return result;
}

bool is_ungrouped_gradient(const ops::FilterGradient& op, const Fit& fit) {
  return ops::computes_in_float(fit.dtype) && op.conv.groups == 1;
}

View lower_ungrouped_gradient(const ops::FilterGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  View image = ops::dense_input(lowering, 0);
  const View seed = ops::dense_input(lowering, 1);
  Window window = op.conv.sliding.window(image.shape());
  if (const auto result = correlate_in_tiles(lowering, window)) return *result;
  const std::int32_t tap_pixels =
      joins_taps(op.conv, image, window)
          ? join_taps(emit, image, window, ops::zero(emit, DType::float32))
          : 1;
  return op.correlate(lowering, image, seed, window, tap_pixels);
}

[[maybe_unused]] const bool has_filter_gradients =
    add_lowering(kernels, lower_ungrouped_gradient, is_ungrouped_gradient) &&
    add_lowering(kernels, ops::lower_depthwise_gradient, ops::is_depthwise_gradient);

}  // namespace
}  // namespace syclone::cpu
