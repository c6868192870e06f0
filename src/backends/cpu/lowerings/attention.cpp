// Attention and its gradient on the CPU.
#include "backends/cpu/nn/attention.hpp"

#include <numeric>
#include "backends/cpu/kernel_set.hpp"
#include "device/lowerings.hpp"
#include "ops/attention/cached_lowering.hpp"
#include "ops/attention/lowering.hpp"

namespace syclone::cpu {
namespace {

bool supports_attention(const ops::Attention& /*op*/, const Fit& fit) {
  return ops::heads_fit(fit, Attention::max_depth);
}

void launch_attention(Emitter& emit, const ops::PendingAttention& pending) {
  constexpr int min_split_keys = 128;
  const AttentionProblem& p = pending.outline;
  const int threads = emit.target().compute_units;
  // A token has too few heads to keep all threads equally busy.
  const int groups = p.batches / p.sharing;
  const bool is_uneven =
      p.queries * p.sharing <= Attention::max_streamed_rows && groups < 4 * threads;
  const ops::PendingSplits splits(
      emit, p,
      is_uneven ? std::min(threads / std::gcd(groups, threads), p.keys / min_split_keys) : 1);
  emit.launch([=](Binder& bind) { return Attention(pending(bind), threads, splits(bind)); },
              pending.work());
  splits.join(emit, pending);
}

View attend(const ops::Attention& op, Lowering& lowering) {
  return ops::lower_attention(
      op, lowering, ops::float_rows,
      [&](const ops::PendingAttention& pending) { launch_attention(lowering.emitter(), pending); });
}

bool supports_cached_attention(const ops::CachedAttention& op, const Fit& fit) {
  return ops::cached_heads_fit(op, fit, Attention::max_depth);
}

View attend_to_cache(const ops::CachedAttention& op, Lowering& lowering) {
  return ops::lower_cached_attention(
      op, lowering, DType::float32,
      [&](const ops::PendingHeads& heads, const ops::PendingAttention& pending) {
        heads.launch(lowering.emitter());
        launch_attention(lowering.emitter(), pending);
      });
}

bool supports_attention_gradient(const ops::AttentionGradient& op, const Fit& fit) {
  return !op.gives_scores && !op.forward.has_ranges() && supports_attention(op.forward, fit);
}

View attend_backward(const ops::AttentionGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const int threads = emit.target().compute_units;
  const auto launch = [&](const ops::PendingAttentionGradient& pending) {
    const AttentionGradient outline{pending.forward.outline, threads};
    const View memory = emit.allocate(DType::float32, {outline.tasks(), outline.task_floats()});
    emit.launch(
        [=](Binder& bind) {
          const auto [forward, seed, results] = pending(bind, 0, 3);
          return AttentionGradient{forward, threads, seed, results, bind.write(memory).as<float>()};
        },
        pending.forward.work(3, 2));
  };
  return ops::lower_attention_gradient(op, lowering, ops::float_rows, false, launch);
}

[[maybe_unused]] const bool has_attention =
    add_lowering(kernels, attend, supports_attention) &&
    add_lowering(kernels, attend_to_cache, supports_cached_attention) &&
    add_lowering(kernels, attend_backward, supports_attention_gradient);

}  // namespace
}  // namespace syclone::cpu
