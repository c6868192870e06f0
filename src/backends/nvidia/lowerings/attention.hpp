// How Hopper takes over attention and its gradient.
#pragma once

#include "backends/nvidia/attention.hpp"
#include "device/hook.hpp"
#include "ops/attention/lowering.hpp"

namespace syclone::nvidia {

/// Calls `visitor` with a value of the 16-bit `type`, and the number of panels that a head needs.
template <class Visitor>
void visit_head(DType type, const AttentionProblem& p, const Visitor& visitor) {
  const auto with_panels = [&](auto half) {
    if (std::max(p.depth, p.value_depth) <= gpu::AttentionSchedule::panel_width)
      return visitor(half, std::integral_constant<int, 1>());
    visitor(half, std::integral_constant<int, 2>());
  };
  type == DType::float16 ? with_panels(Float16{}) : with_panels(BFloat16{});
}

/// q, k and v are aligned rows of one 16-bit type, which the result has too unless it is float32.
extern Hook<bool(Emitter&, const ops::PendingAttention&)> faster_attention;

/// The same for short sequences. It is asked first.
extern Hook<bool(Emitter&, const ops::PendingAttention&)> faster_short_attention;

/// Also takes the forward pass's result, and how many heads add to the gradients of k and v.
extern Hook<bool(Emitter&, const ops::PendingAttentionGradient&, const View&, std::int32_t)>
    faster_attention_gradient;

}  // namespace syclone::nvidia
