// Attention and its gradient on tensor cores.
#include "backends/nvidia/attention.hpp"

#include <algorithm>
#include <optional>

#include "backends/gpu/lowerings/attention.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "device/lowerings.hpp"

namespace syclone::nvidia {
namespace {

using gpu::AttentionSchedule;
using gpu::BlockMask;

/// Calls `visitor` with a value of the 16-bit `type`, and the number of panels that a head needs.
template <class Visitor>
void visit_head(DType type, const AttentionProblem& p, const Visitor& visitor) {
  const auto with_panels = [&](auto half) {
    if (std::max(p.depth, p.value_depth) <= AttentionSchedule::panel_width)
      return visitor(half, std::integral_constant<int, 1>());
    visitor(half, std::integral_constant<int, 2>());
  };
  type == DType::float16 ? with_panels(Float16{}) : with_panels(BFloat16{});
}

/// Gives [batch..., block of queries, word] for the operand after v, which is the only bias or
/// mask. Layers that have the same one share the result.
View find_block_masks(Lowering& lowering, const ops::PendingAttention& pending, bool is_mask) {
  constexpr std::size_t operand = 3;
  constexpr std::int64_t words = sizeof(BlockMask) / sizeof(std::uint64_t);
  const AttentionProblem& p = pending.outline;
  const auto make = [&](Emitter& emit, const View& given) {
    // A weight is prepared by a plan of its own, which does not have this plan's rows.
    const View values = lowering.facts(operand).is_fixed
                            ? ops::read_rows(emit, given, ops::float_rows, p.keys)
                            : pending.inputs.back().second;
    const Layout batch = values.layout.axes(0, values.layout.rank() - 2);
    const std::int32_t queries = to_int32(values.shape().end()[-2]);
    const std::int32_t blocks = ceil_div(queries, AttentionSchedule::block);
    Extents shape = values.shape();
    shape.end()[-2] = blocks;
    shape.back() = words;
    View block_masks = emit.allocate(DType::uint64, shape);
    const gpu::FindBlockMask outline{
        .values = {{}, Indexer(batch), to_int32(values.layout.strides.end()[-2])},
        .is_mask = is_mask,
        .filler = p.scoring.filler,
        .batches = to_int32(batch.size()),
        .queries = queries,
        .keys = p.keys,
        .query_blocks = Divisor(blocks)};
    emit.launch([=](Binder& bind) {
      gpu::FindBlockMask kernel = outline;
      kernel.values.data = bind.read(values);
      kernel.block_masks = bind.write(block_masks).as<BlockMask>();
      return kernel;
    });
    return block_masks;
  };
  return lowering.prepared(
      operand,
      concat("block masks of ", p.keys, is_mask ? concat(" filled with ", p.scoring.filler) : ""),
      make);
}

void launch_attention(const ops::Attention& op, Lowering& lowering,
                      const ops::PendingAttention& pending) {
  const AttentionProblem& p = pending.outline;
  const Divisor blocks(ceil_div(p.queries, AttentionSchedule::block));
  std::optional<View> block_masks;
  Indexer block_mask_at;
  if (op.has_bias != op.has_mask && p.keys > AttentionSchedule::block) {
    block_masks = find_block_masks(lowering, pending, op.has_mask);
    const auto without_columns = [](const Extents& shape) {
      return Extents(shape.begin(), shape.end() - 1);
    };
    Extents shape = without_columns(lowering.shape());
    shape.back() = blocks.value();
    block_mask_at =
        Indexer(Layout::dense(without_columns(block_masks->shape())).broadcast_to(shape));
  }
  visit_head(
      lowering.factor_type(), p, [&]<class T, int Panels>(T, std::integral_constant<int, Panels>) {
        lowering.emitter().launch(
            [=](Binder& bind) {
              return gpu::Attention<T, Panels>{
                  pending(bind), blocks,
                  block_masks ? bind.read(*block_masks).as<BlockMask>() : nullptr, block_mask_at};
            },
            pending.work());
      });
}

bool supports_attention(const ops::Attention& /*op*/, const Fit& fit) {
  return is_half(fit.factor_type) &&
         ops::heads_fit(fit, AttentionSchedule::max_depth, vector_bytes / sizeof(Float16));
}

View attend(const ops::Attention& op, Lowering& lowering) {
  // One query would leave a tile almost empty. It is the result's rows that count: a bias or a mask
  // may give the scores more than q has.
  static_assert(AttentionSchedule::max_depth <= gpu::AttendAlone::max_depth);
  if (lowering.type().shape.end()[-2] == 1) return gpu::attend_alone(op, lowering);
  return ops::lower_attention(
      op, lowering, gpu::aligned_rows(lowering.factor_type()),
      [&](const ops::PendingAttention& pending) { launch_attention(op, lowering, pending); });
}

/// The first launch gives the gradient of q and a summary of each query's softmax. The second reads
/// those, and gives the gradients of k and v.
template <class T, int Panels>
void launch_attention_gradient(Emitter& emit, const ops::PendingAttentionGradient& pending) {
  using gpu::RowSummary;
  const AttentionProblem& p = pending.forward.outline;
  const View summaries =
      emit.allocate(DType::float32, {p.batches, p.queries, sizeof(RowSummary) / sizeof(float)});
  emit.launch(
      [=](Binder& bind) {
        return gpu::AttentionGradient<T, Panels, false>{pending(bind, 0, 1),
                                                        bind.write(summaries).as<RowSummary>()};
      },
      pending.forward.work(2, 1));
  emit.launch(
      [=](Binder& bind) {
        return gpu::AttentionGradient<T, Panels, true>{
            pending(bind, 1, 3), const_cast<RowSummary*>(bind.read(summaries).as<RowSummary>())};
      },
      pending.forward.work(1, 1));
}

bool supports_attention_gradient(const ops::AttentionGradient& op, const Fit& fit) {
  return !op.gives_scores && supports_attention(op.forward, fit);
}

View attend_backward(const ops::AttentionGradient& op, Lowering& lowering) {
  const DType type = lowering.factor_type();
  const auto launch = [&](const ops::PendingAttentionGradient& pending) {
    visit_head(type, pending.forward.outline,
               [&]<class T, int Panels>(T, std::integral_constant<int, Panels>) {
                 launch_attention_gradient<T, Panels>(lowering.emitter(), pending);
               });
  };
  return ops::lower_attention_gradient(op, lowering, gpu::aligned_rows(type), launch);
}

[[maybe_unused]] const bool has_attention =
    add_lowering(kernels, attend, supports_attention) &&
    add_lowering(kernels, attend_backward, supports_attention_gradient);

}  // namespace
}  // namespace syclone::nvidia
