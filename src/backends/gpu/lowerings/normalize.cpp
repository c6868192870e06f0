// Softmax and norms on a GPU, and their gradients.
#include "ops/nn/normalize.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/normalize.hpp"
#include "backends/gpu/training.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::gpu {
namespace {

template <class Op>
bool supports_normalizing(const Op& /*op*/, const Fit& fit) {
  return ops::computes_in_float(fit.dtype);
}

template <bool IsLayerNorm>
void launch_normalize(Emitter& emit, const ops::PendingNormalize& pending) {
  if (pending.outline.columns % quad == 0) {
    emit.launch([pending](Binder& bind) { return Normalize<quad, IsLayerNorm>{pending(bind)}; });
  } else {
    emit.launch([pending](Binder& bind) { return Normalize<1, IsLayerNorm>{pending(bind)}; });
  }
}

View lower_normalize(const ops::Normalize& op, Lowering& lowering) {
  const ops::PendingNormalize pending(op, lowering);
  if (op.kind == ops::Normalize::Kind::layer_norm) {
    launch_normalize<true>(lowering.emitter(), pending);
  } else {
    launch_normalize<false>(lowering.emitter(), pending);
  }
  return pending.result;
}

View lower_normalize_gradient(const ops::NormalizeGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const ops::PendingNormalizeGradient pending(op, lowering);
  if (pending.outline.columns % quad == 0) {
    emit.launch([pending](Binder& bind) { return NormalizeGradient<quad>{pending(bind)}; });
  } else {
    emit.launch([pending](Binder& bind) { return NormalizeGradient<1>{pending(bind)}; });
  }
  return pending.result;
}

bool supports_rms_norm(const ops::RmsNorm& /*op*/, const Fit& fit) {
  return ops::computes_in_float(fit.dtype) && ops::computes_in_float(fit.operands[0].dtype);
}

View lower_rms_norm(const ops::RmsNorm& op, Lowering& lowering) {
  const auto pending = ops::PendingRmsNorm::of(op, lowering);
  launch_rms_norm(lowering.emitter(), pending);
  return pending.result;
}

[[maybe_unused]] const bool has_normalizing =
    add_lowering(kernels, lower_rms_norm, supports_rms_norm) &&
    add_lowering(kernels, lower_normalize, supports_normalizing<ops::Normalize>) &&
    add_lowering(kernels, lower_normalize_gradient, supports_normalizing<ops::NormalizeGradient>);

}  // namespace

void launch_rms_norm(Emitter& emit, const ops::PendingRmsNorm& pending) {
  if (pending.input.shape().back() % 8 == 0) {
    emit.launch([pending](Binder& bind) { return RmsNorm<8>{pending(bind)}; });
  } else {
    emit.launch([pending](Binder& bind) { return RmsNorm<1>{pending(bind)}; });
  }
}

}  // namespace syclone::gpu
