// Chooses the kernels for a SYCL device that is a CPU. The launcher of products chooses
// `DirectGemm`.
#include "device/lowerings.hpp"

#include "backends/gpu/direct/kernels.hpp"
#include "backends/gpu/kernel_set.hpp"
#include "ops/attention/lowering.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/nn/window.hpp"

namespace syclone::gpu {
namespace {

bool is_in_float32(const Fit& fit) {
  return fit.dtype == DType::float32 && fit.factor_type == DType::float32 &&
         fit.operands[0].dtype == DType::float32;
}

/// One query, or a decoder's few, would leave most lanes empty.
bool supports_attention(const ops::Attention& op, const Fit& fit) {
  using Kernel = DirectAttention<2>;
  return is_in_float32(fit) && !op.has_ends && fit.operands[0].shape.end()[-2] != 1 &&
         fit.target.local_bytes >= Kernel::local_bytes && ops::heads_fit(fit, Kernel::max_depth, 8);
}

View attend(const ops::Attention& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  return ops::lower_attention(
      op, lowering, ops::float_rows, [&](const ops::PendingAttention& pending) {
        emit.launch(
            [pending, is_wide = emit.target().vector_width >= direct_lanes](Binder& bind) {
              return is_wide ? Launch(DirectAttention<2>{pending(bind)})
                             : Launch(DirectAttention<1>{pending(bind)});
            },
            pending.work());
      });
}

bool supports_layer_norm(const ops::Normalize& op, const Fit& fit) {
  const ir::Dim& columns = fit.operands[0].shape.back();
  return is_in_float32(fit) && op.kind == ops::Normalize::Kind::layer_norm &&
         columns.is_constant() && columns.value() % direct_lanes == 0;
}

View lower_layer_norm(const ops::Normalize& op, Lowering& lowering) {
  const ops::PendingNormalize pending(op, lowering, DType::float32);
  lowering.emitter().launch([pending](Binder& bind) { return DirectLayerNorm{pending(bind)}; });
  return pending.result;
}

std::optional<View> pool_maxima(Lowering& lowering, const ops::StencilSpec& spec) {
  if (spec.kind != StencilProblem::Kind::maximum || lowering.storage() != DType::float32 ||
      lowering.input(0).dtype != DType::float32 || lowering.shape().back() % direct_lanes != 0)
    return std::nullopt;
  const ops::PendingStencil stencil(lowering, spec);
  lowering.emitter().launch([=](Binder& bind) { return DirectMaxPool{stencil(bind)}; },
                            stencil.work());
  return stencil.result;
}

[[maybe_unused]] const bool has_direct_lowerings =
    add_lowering(direct_kernels, attend, supports_attention) &&
    add_lowering(direct_kernels, lower_layer_norm, supports_layer_norm) &&
    ops::tuned_stencil.add(direct_kernels, pool_maxima);

}  // namespace

constinit const KernelSet direct_kernels{&kernels, preferences, true};

}  // namespace syclone::gpu
