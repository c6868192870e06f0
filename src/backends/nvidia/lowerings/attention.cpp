// Attention and its gradient on tensor cores.
#include "backends/nvidia/attention.hpp"

#include <algorithm>
#include <optional>

#include "backends/gpu/lowerings/attention.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/lowerings/attention.hpp"
#include "backends/nvidia/tokens/kernels.hpp"
#include "device/lowerings.hpp"
#include "ops/attention/cached_lowering.hpp"

namespace syclone::nvidia {
namespace {

using gpu::AttentionSchedule;
using gpu::BlockMask;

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

/// `op` is null unless the node is of that kind, and its bias or mask is all that hides keys.
void launch_blocks(const ops::Attention* op, Lowering& lowering,
                   const ops::PendingAttention& pending) {
  const AttentionProblem& p = pending.outline;
  const Divisor blocks(ceil_div(p.queries, AttentionSchedule::block));
  std::optional<View> block_masks;
  Indexer block_mask_at;
  if (op != nullptr && op->has_bias != op->has_mask && p.keys > AttentionSchedule::block) {
    block_masks = find_block_masks(lowering, pending, op->has_mask);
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

constexpr int max_depth = gpu::DecodeAttention<Float16, 4>::depth;
constexpr int depth_unit = vector_bytes / sizeof(Float16);

/// With `heads`, the kernel places those itself.
template <class T, int Panels>
void launch_decode_as(Emitter& emit, const ops::PendingAttention& pending,
                      const std::optional<ops::PendingHeads>& heads) {
  using Kernel = gpu::DecodeAttention<T, Panels>;
  const int wanted = std::min(emit.target().compute_units, Binder::arrival_counter_count);
  const ops::PendingSplits splits(
      emit, pending.outline,
      gpu::count_splits(pending.outline, Kernel::rows, Kernel::round_keys, wanted));
  ops::PendingAttention attention = pending;
  if (heads) attention.inputs.erase(attention.inputs.begin());
  emit.launch(
      [=](Binder& bind) {
        return Kernel{attention(bind),
                      {attention.outline, Kernel::rows, splits(bind)},
                      splits.parts ? bind.arrival_counters() : nullptr,
                      heads.has_value(),
                      heads ? (*heads)(bind, false) : HeadsProblem{}};
      },
      pending.work());
}

template <class T>
void launch_decode(Emitter& emit, const ops::PendingAttention& pending,
                   const std::optional<ops::PendingHeads>& heads) {
  const int depth = std::max(pending.outline.depth, pending.outline.value_depth);
  (depth <= 64    ? launch_decode_as<T, 1>
   : depth <= 128 ? launch_decode_as<T, 2>
                  : launch_decode_as<T, 4>)(emit, pending, heads);
}

void launch_attention(const ops::Attention* op, Lowering& lowering,
                      const ops::PendingAttention& pending,
                      std::optional<ops::PendingHeads> heads = {}) {
  constexpr int max_decoded_queries = 4;  // So few would leave a block almost empty.
  Emitter& emit = lowering.emitter();
  const AttentionProblem& p = pending.outline;
  if (heads && (p.queries > 1 || !heads->has_wide_runs()))
    std::exchange(heads, std::nullopt)->launch(emit);
  if (p.queries > max_decoded_queries) {
    if (faster_short_attention(emit.target(), emit, pending) ||
        faster_attention(emit.target(), emit, pending))
      return;
    if (std::max(p.depth, p.value_depth) <= AttentionSchedule::max_depth)
      return launch_blocks(op, lowering, pending);
  }
  (lowering.factor_type() == DType::float16 ? launch_decode<Float16>
                                            : launch_decode<BFloat16>)(emit, pending, heads);
}

/// A kernel does not round where a 16-bit model's own steps do. So that such a model gets one, the
/// session's precision must be 16 bits too, unless the attention is a decoder's.
bool supports_attention(const ops::Attention& op, const Fit& fit) {
  return (is_half(fit.factor_type) || (op.has_ranges() && is_half(fit.dtype))) &&
         ops::heads_fit(fit, max_depth);
}

View attend(const ops::Attention& op, Lowering& lowering) {
  ops::RowFormat format = gpu::aligned_rows(lowering.factor_type());
  format.unit = depth_unit;
  return ops::lower_attention(op, lowering, format, [&](const ops::PendingAttention& pending) {
    launch_attention(op.has_ranges() ? nullptr : &op, lowering, pending);
  });
}

bool supports_cached_attention(const ops::CachedAttention& op, const Fit& fit) {
  return (is_half(fit.factor_type) || is_half(fit.dtype)) &&
         ops::cached_heads_fit(op, fit, max_depth, depth_unit);
}

View attend_to_cache(const ops::CachedAttention& op, Lowering& lowering) {
  return ops::lower_cached_attention(
      op, lowering, lowering.factor_type(),
      [&](const ops::PendingHeads& heads, const ops::PendingAttention& pending) {
        launch_attention(nullptr, lowering, pending, heads);
      });
}

/// The first launch gives the gradient of q and a summary of each query's softmax. The second reads
/// those, and gives the gradients of k and v.
template <class T, int Panels>
void launch_attention_gradient(Emitter& emit, const ops::PendingAttentionGradient& pending,
                               const View& result, std::int32_t heads) {
  using gpu::RowSummary;
  const AttentionProblem& p = pending.forward.outline;
  const View summaries =
      emit.allocate(DType::float32, {p.batches, p.queries, sizeof(RowSummary) / sizeof(float)});
  emit.launch(
      [=](Binder& bind) {
        return gpu::AttentionGradient<T, Panels, false>{
            pending(bind, 0, 1), ops::describe_matrices(result.layout, bind.read(result).data),
            bind.write(summaries).as<RowSummary>()};
      },
      pending.forward.work(2, 1));
  emit.launch(
      [=](Binder& bind) {
        return gpu::AttentionGradient<T, Panels, true>{
            pending(bind, 1, 3),
            {},
            const_cast<RowSummary*>(bind.read(summaries).as<RowSummary>()),
            heads};
      },
      pending.forward.work(1, 1));
}

bool supports_attention_gradient(const ops::AttentionGradient& op, const Fit& fit) {
  return !op.gives_scores && is_half(fit.factor_type) &&
         ops::heads_fit(fit, AttentionSchedule::max_depth, depth_unit);
}

View attend_backward(const ops::AttentionGradient& op, Lowering& lowering) {
  const DType type = lowering.factor_type();
  const ops::RowFormat format = gpu::aligned_rows(type);
  const auto launch = [&](const ops::PendingAttentionGradient& pending) {
    const View result =
        format.convert(lowering.emitter(), lowering.input(lowering.operands().size() - 2), type);
    const std::int32_t heads = op.sums_heads ? to_int32(result.shape().end()[-3]) : 1;
    if (faster_attention_gradient(lowering.emitter().target(), lowering.emitter(), pending, result,
                                  heads))
      return;
    visit_head(type, pending.forward.outline,
               [&]<class T, int Panels>(T, std::integral_constant<int, Panels>) {
                 launch_attention_gradient<T, Panels>(lowering.emitter(), pending, result, heads);
               });
  };
  return ops::lower_attention_gradient(op, lowering, format, true, launch);
}

[[maybe_unused]] const bool has_attention =
    add_lowering(kernels, attend, supports_attention) &&
    add_lowering(kernels, attend_to_cache, supports_cached_attention) &&
    add_lowering(kernels, attend_backward, supports_attention_gradient);

}  // namespace

constinit decltype(faster_attention) faster_attention;
constinit decltype(faster_short_attention) faster_short_attention;
constinit decltype(faster_attention_gradient) faster_attention_gradient;

}  // namespace syclone::nvidia
