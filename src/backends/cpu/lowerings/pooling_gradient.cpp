// The gradient of pooling on the CPU.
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

[[maybe_unused]] const bool has_pooling_gradient =
    add_lowering(kernels, lower_pooling_gradient, ops::PendingPoolingGradient::supports);

}  // namespace
}  // namespace syclone::cpu
