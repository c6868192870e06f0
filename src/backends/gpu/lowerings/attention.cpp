#include "backends/gpu/lowerings/attention.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/kernels.hpp"
#include "device/lowerings.hpp"
#include "ops/attention/cached_lowering.hpp"

namespace syclone::gpu {

namespace {

template <int Rows>
void launch_rows(Emitter& emit, const ops::PendingAttention& pending) {
  const AttentionProblem& p = pending.outline;
  const ops::PendingSplits splits(
      emit, p,
      count_splits(p, Rows, 2 * AttendRows<Rows>::group_size, 4 * emit.target().compute_units));
  emit.launch(
      [=](Binder& bind) {
        return AttendRows<Rows>{pending(bind), {pending.outline, Rows, splits(bind)}};
      },
      pending.work());
  splits.join(emit, pending);
}

void launch_attention(Emitter& emit, const ops::PendingAttention& pending) {
  (pending.outline.queries * pending.outline.sharing == 1 ? launch_rows<1>
                                                          : launch_rows<4>)(emit, pending);
}

View attend(const ops::Attention& op, Lowering& lowering) {
  return ops::lower_attention(
      op, lowering, aligned_rows(),
      [&](const ops::PendingAttention& pending) { launch_attention(lowering.emitter(), pending); });
}

/// Products are faster for many queries, but would go through a cache's whole capacity. The kernel
/// does not round where a 16-bit model's own steps do, so without a cache such a model gets it only
/// if the session's precision is 16 bits too.
bool supports_attention(const ops::Attention& op, const Fit& fit) {
  const ir::Type& q = fit.operands[0];
  return (op.has_ends ||
          (q.shape.end()[-2] == 1 && (q.dtype == DType::float32 || is_half(fit.factor_type)))) &&
         ops::heads_fit(fit, AttendRows<1>::max_depth, AttendRows<1>::part_width);
}

bool supports_cached_attention(const ops::CachedAttention& op, const Fit& fit) {
  return ops::cached_heads_fit(op, fit, AttendRows<1>::max_depth, AttendRows<1>::part_width);
}

View attend_to_cache(const ops::CachedAttention& op, Lowering& lowering) {
  return ops::lower_cached_attention(
      op, lowering, lowering.factor_type(),
      [&](const ops::PendingHeads& heads, const ops::PendingAttention& pending) {
        heads.launch(lowering.emitter());
        launch_attention(lowering.emitter(), pending);
      });
}

[[maybe_unused]] const bool has_attention =
    add_lowering(kernels, attend, supports_attention) &&
    add_lowering(kernels, attend_to_cache, supports_cached_attention);

}  // namespace
}  // namespace syclone::gpu
