#include "backends/gpu/lowerings/attention.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/kernels.hpp"
#include "device/lowerings.hpp"

namespace syclone::gpu {

View attend_alone(const ops::Attention& op, Lowering& lowering) {
  const auto launch = [&](const ops::PendingAttention& pending) {
    const Divisor queries(pending.outline.queries);
    lowering.emitter().launch([=](Binder& bind) { return AttendAlone{pending(bind), queries}; },
                              pending.work());
  };
  return ops::lower_attention(op, lowering, aligned_rows(), launch);
}

namespace {

/// The kernel does not round where a 16-bit model's own steps do, so such a model gets it only if
/// the session's precision is 16 bits too.
bool supports_single_query(const ops::Attention& /*op*/, const Fit& fit) {
  const ir::Type& q = fit.operands[0];
  return q.shape.end()[-2] == 1 && (q.dtype == DType::float32 || is_half(fit.factor_type)) &&
         ops::heads_fit(fit, AttendAlone::max_depth, AttendAlone::part_width);
}

[[maybe_unused]] const bool has_attention =
    add_lowering(kernels, attend_alone, supports_single_query);

}  // namespace
}  // namespace syclone::gpu
