// The gradients of pooling and of depthwise convolution on the CPU.
#include "ops/nn/pooling_gradient.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/kernels.hpp"
#include "device/lowerings.hpp"

namespace syclone::cpu {
namespace {

static_assert(ops::PendingPoolingGradient::max_taps <= Stencil::max_taps);

View lower_pooling_gradient(const ops::PoolingGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const ops::PendingPoolingGradient pending(op, lowering, DType::float32);
  emit.launch([pending, threads = emit.target().compute_units](Binder& bind) {
    const StencilProblem problem = pending(bind);
    const float* image = pending.image ? bind.read(*pending.image).as<float>() : nullptr;
    return Spread(problem, to_int32(pending.seed.shape()[0]), image, threads);
  });
  return pending.result;
}

std::optional<View> sum_taps(Emitter& emit, const View& image, const View& seed,
                             const Window& window) {
  if (image.dtype != DType::float32 || seed.dtype != DType::float32 ||
      window.taps() > Stencil::max_taps)
    return std::nullopt;
  const std::int64_t channels = seed.shape().back();
  const std::int32_t pixels = to_int32(seed.layout.size() / channels);
  View sums = emit.allocate(DType::float32,
                            {ceil_div(pixels, SumTaps::part_pixels), window.taps(), channels});
  emit.launch([=](Binder& bind) {
    return SumTaps{{StencilProblem::Kind::weighted,
                    bind.read(image),
                    {},
                    bind.write(sums),
                    window,
                    pixels,
                    Divisor(channels)},
                   bind.read(seed).as<float>()};
  });
  return sums;
}

[[maybe_unused]] const bool has_pooling_gradient =
    ops::tuned_tap_sums.add(kernels, sum_taps) &&
    add_lowering(kernels, lower_pooling_gradient, ops::PendingPoolingGradient::supports);

}  // namespace
}  // namespace syclone::cpu
