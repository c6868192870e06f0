// Resizing, warping and region pooling on a GPU.
#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/primitives/sample.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/grid_sample.hpp"
#include "ops/movement/sample.hpp"

namespace syclone::gpu {
namespace {

using ops::GridSample;

std::optional<Launch> blend_in_batches(const Target& /*target*/, const portable::Blend<float>& p) {
  if (p.length == 0) return std::nullopt;
  if (p.inner.value() == 1) return Launch(Blend<false>{p});
  if (p.taps == 2 && !p.takes_maximum && p.run.value() % Interpolate::width == 0)
    return Launch(Interpolate{p});
  if (p.inner.value() % Blend<true>::batch == 0) return Launch(Blend<true>{p});
  return std::nullopt;
}

bool supports_warp(const GridSample& op, const Fit& fit) {
  return ops::computes_in_float(fit.dtype) && fit.operands[0].rank() == 4 &&
         op.mode == GridSample::Mode::linear && op.padding != GridSample::Padding::reflection;
}

View lower_warp(const GridSample& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View image = lowering.input(0);
  const View grid = ops::dense_input(lowering, 1, DType::float32);
  View result = lowering.allocate_result();
  if (image.layout.size() == 0) {
    ops::copy(emit, ops::zero(emit, result.dtype), result);
    return result;
  }
  const Extents& shape = image.shape();
  Warp outline{.strides = {},
               .channels = to_int32(shape[1]),
               .height = to_int32(shape[2]),
               .width = to_int32(shape[3]),
               .aligned = op.aligned,
               .clamps = op.padding == GridSample::Padding::border,
               .points = Divisor(grid.shape()[1] * grid.shape()[2]),
               .images = to_int32(shape[0])};
  std::ranges::transform(image.layout.strides, outline.strides.begin(), to_int32);
  emit.launch([=](Binder& bind) {
    Warp kernel = outline;
    kernel.image = bind.read(image);
    kernel.grid_points = bind.read(grid).as<float>();
    kernel.output = bind.write(result);
    return kernel;
  });
  return result;
}

[[maybe_unused]] const bool has_resampling = ops::tuned_blend.add(kernels, blend_in_batches) &&
                                             add_lowering(kernels, lower_warp, supports_warp);

}  // namespace
}  // namespace syclone::gpu
