// Attention and its gradient on the CPU.
#include "backends/cpu/nn/attention.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "device/lowerings.hpp"
#include "ops/nn/attention_lowering.hpp"

namespace syclone::cpu {
namespace {

bool supports_attention(const ops::Attention& /*op*/, const Fit& fit) {
  return ops::heads_fit(fit, Attention::max_depth);
}

View attend(const ops::Attention& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const int threads = emit.target().compute_units;
  const auto launch = [&](const ops::PendingAttention& pending) {
    emit.launch([=](Binder& bind) { return Attention(pending(bind), threads); }, pending.work());
  };
  return ops::lower_attention(op, lowering, ops::float_rows, launch);
}

bool supports_attention_gradient(const ops::AttentionGradient& op, const Fit& fit) {
  return !op.gives_scores && supports_attention(op.forward, fit);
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
  return ops::lower_attention_gradient(op, lowering, ops::float_rows, launch);
}

[[maybe_unused]] const bool has_attention =
    add_lowering(kernels, attend, supports_attention) &&
    add_lowering(kernels, attend_backward, supports_attention_gradient);

}  // namespace
}  // namespace syclone::cpu
