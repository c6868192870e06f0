// Pooling and depthwise convolution on the CPU.
#include "backends/cpu/conv/depthwise.hpp"
#include "backends/cpu/conv/images.hpp"
#include "backends/cpu/kernel_set.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/window.hpp"

namespace syclone::cpu {
namespace {

/// Takes an image whose channels lie apart, or are too few to fill a vector.
std::optional<View> pool_planes(Lowering& lowering, const ops::StencilSpec& spec) {
  constexpr std::int64_t few_channels = 4;
  const Window::Axis& x = spec.window.x;
  if (!spec.window.is_flat() || PoolRows::padded_width(x) > PoolRows::max_width ||
      x.stride > PoolRows::max_stride)
    return std::nullopt;
  const View image = lowering.input(0);
  Axes order = all_axes(image.layout.rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  const View turned = image.with(image.layout.transposed(order));
  if (image.shape().back() > few_channels &&
      (!turned.layout.is_dense() || x.output.value() <= few_channels))
    return std::nullopt;
  Emitter& emit = lowering.emitter();
  const View planes = ops::make_dense(emit, turned, DType::float32);
  const View result = emit.allocate(DType::float32, permute(lowering.shape(), order));
  emit.launch([=, kind = spec.kind, window = spec.window,
               threads = emit.target().compute_units](Binder& bind) {
    return PoolRows({.kind = kind,
                     .input = bind.read(planes),
                     .output = bind.write(result),
                     .window = window,
                     .pixels = to_int32(result.layout.size())},
                    threads);
  });
  return result.with(result.layout.transposed(inverse_permutation(order)));
}

std::optional<View> lower_stencil(Lowering& lowering, const ops::StencilSpec& spec) {
  if (auto pooled = spec.weights ? std::nullopt : pool_planes(lowering, spec)) return pooled;
  if (spec.window.taps() > Stencil::max_taps) return std::nullopt;
  Emitter& emit = lowering.emitter();
  const int threads = emit.target().compute_units;
  const ops::PendingStencil stencil(lowering, spec, DType::float32);
  if (spec.weights && Depthwise::supports(spec.window, stencil.outline.channels.value())) {
    emit.launch([=](Binder& bind) { return Depthwise(stencil(bind), threads); }, stencil.work());
  } else {
    emit.launch([=](Binder& bind) { return Stencil(stencil(bind), threads); }, stencil.work());
  }
  return stencil.result;
}

[[maybe_unused]] const bool has_stencils = ops::tuned_stencil.add(kernels, lower_stencil);

}  // namespace
}  // namespace syclone::cpu
