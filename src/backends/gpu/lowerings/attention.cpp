#include "backends/gpu/lowerings/attention.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/units.hpp"
#include "device/lowerings.hpp"
#include "ops/attention/cached_lowering.hpp"

namespace syclone::gpu {

namespace {

constexpr int max_block_depth = 128;
constexpr int depth_unit = AttendRows<1>::part_width;

template <class Kernel>
void launch_row_tiles(Emitter& emit, const ops::PendingAttention& pending, int rows, int groups) {
  constexpr int min_split_keys = 256;
  const ops::PendingSplits splits(emit, pending.outline,
                                  count_splits(pending.outline, rows, min_split_keys, groups));
  emit.launch(
      [=](Binder& bind) { return Kernel{pending(bind), {pending.outline, rows, splits(bind)}}; },
      pending.work());
  splits.join(emit, pending);
}

bool attends_in_blocks(const Target& target) {
  return target.local_bytes >= matrix::max_local_bytes;
}

void launch_attention(Emitter& emit, const ops::PendingAttention& pending) {
  constexpr int max_few_rows = 8;  // With plain FMAs, an almost empty block costs as a full one.
  const Target& target = emit.target();
  const AttentionProblem& p = pending.outline;
  const int rows = p.queries * p.sharing;
  const int depth = std::max(p.depth, p.value_depth);
  const DType type = pending.inputs.front().second.dtype;
  const bool has_halves =
      is_half(type) && std::ranges::all_of(std::span(pending.inputs).first(3),
                                           [&](const auto& x) { return x.second.dtype == type; });
  if ((rows > max_few_rows || matrix::has_joint_unit(target, type)) && has_halves &&
      depth <= max_block_depth && attends_in_blocks(target)) {
    return matrix::visit_unit(target, type, [&]<class Unit, class T>(Unit, T) {
      using Narrow = matrix::Attention<Unit, T, max_block_depth / 2>;
      using Wide = matrix::Attention<Unit, T, max_block_depth>;
      (2 * depth <= max_block_depth
           ? launch_row_tiles<Narrow>
           : launch_row_tiles<Wide>)(emit, pending, Wide::rows, 2 * target.compute_units);
    });
  }
  if (rows == 1) return launch_row_tiles<AttendRows<1>>(emit, pending, 1, 4 * target.compute_units);
  launch_row_tiles<AttendRows<4>>(emit, pending, 4, 4 * target.compute_units);
}

View attend(const ops::Attention& op, Lowering& lowering) {
  const DType type = lowering.factor_type();
  const ir::Operands& operands = lowering.operands();
  const bool reads_in_place = operands[0].shape.end()[-2] == 1 &&
                              ops::heads_fit({lowering.emitter().target(), type, type, operands},
                                             AttendRows<1>::max_depth, depth_unit);
  ops::RowFormat format = aligned_rows();
  format.unit = depth_unit;
  if (is_half(type) && !reads_in_place) format.type = type;
  return ops::lower_attention(op, lowering, format, [&](const ops::PendingAttention& pending) {
    launch_attention(lowering.emitter(), pending);
  });
}

/// In float32, products are faster for many queries, but would go through a cache's whole capacity.
/// A kernel does not round where a 16-bit model's own steps do, so unless the attention is a
/// decoder's, such a model gets one only if the session's precision is 16 bits too.
bool supports_attention(const ops::Attention& op, const Fit& fit) {
  const ir::Type& q = fit.operands[0];
  if ((is_half(fit.factor_type) || (op.has_ranges() && is_half(fit.dtype))) &&
      attends_in_blocks(fit.target) && ops::heads_fit(fit, max_block_depth))
    return true;
  return (op.has_ends ||
          (q.shape.end()[-2] == 1 && (q.dtype == DType::float32 || is_half(fit.factor_type)))) &&
         ops::heads_fit(fit, AttendRows<1>::max_depth, depth_unit);
}

bool supports_cached_attention(const ops::CachedAttention& op, const Fit& fit) {
  return ops::cached_heads_fit(op, fit, AttendRows<1>::max_depth, depth_unit);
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
