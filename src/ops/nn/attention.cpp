#include "ops/nn/attention.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/nn/attention.hpp"
#include "backends/gpu/kernels.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "backends/gpu/lowerings/staging.hpp"

namespace syclone::ops {
namespace {

using ir::Dims;

Dims shape_of_scores(const ir::Operands& operands) {
  Dims shape = multiplied_shape(operands[0], operands[1]);
  for (std::size_t index = 3; index < operands.size(); ++index)
    shape = ir::broadcast_shapes(shape, operands[index].shape);
  return shape;
}

/// How a kernel reads an operand: as matrices of `type`, with contiguous rows of `columns`
/// elements.
struct Reading {
  [[nodiscard]] std::string name() const {
    return concat(transposes ? "transposed " : "", is_aligned ? "aligned " : "", "rows of ",
                  columns, " ", type);
  }

  View operator()(Emitter& emit, View view) const {
    Extents shape = view.shape();
    while (shape.size() < 2) shape.insert(shape.begin(), 1);
    view.layout = view.layout.broadcast_to(shape);
    if (transposes) view.layout = swap_last_axes(view.layout);
    // What a view only repeats is converted once.
    for (std::int64_t axis = 0; axis < view.layout.rank(); ++axis) {
      if (view.layout.strides[axis] == 0) view.layout.shape[axis] = 1;
    }
    shape = view.shape();
    shape.back() = columns;
    view.layout = view.layout.broadcast_to(shape);
    if (is_aligned) return gpu::align_rows(emit, view, type);
    return view.dtype == type && view.layout.strides.back() == 1 ? view
                                                                 : make_dense(emit, view, type);
  }

  std::int64_t columns;
  DType type = DType::float32;
  bool transposes = false;
  bool is_aligned = false;
};

/// Surveys the operand after v, which is the only bias or mask. Layers with one mask share a
/// survey.
View survey(Lowering& lowering, const AttentionProblem& p, const View& rows, bool is_mask) {
  using gpu::BlockMask;
  constexpr std::int64_t words = sizeof(BlockMask) / sizeof(std::uint64_t);
  const auto make = [&](Emitter& emit, const View& operand) {
    // A weight is surveyed by a plan of its own, which does not have `rows`.
    const View values = lowering.facts(3).is_fixed ? Reading{p.keys}(emit, operand) : rows;
    const Layout batch = values.layout.axes(0, values.layout.rank() - 2);
    const std::int32_t queries = to_int32(values.shape().end()[-2]);
    const std::int32_t blocks = ceil_div(queries, gpu::AttentionSchedule::block);
    Extents shape = values.shape();
    shape.end()[-2] = blocks;
    shape.back() = words;
    View surveys = emit.allocate(DType::uint64, shape);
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
      kernel.surveys = bind.write(surveys).as<BlockMask>();
      return kernel;
    });
    return surveys;
  };

  return lowering.prepared(
      3, concat("survey of ", p.keys, is_mask ? concat(" filled with ", p.scoring.filler) : ""),
      make);
}

template <class Bind>
void launch_on_tensor_cores(Lowering& lowering, const AttentionProblem& p, const Bind& bound,
                            const std::optional<View>& surveys, const Work& work) {
  const Divisor blocks(ceil_div(p.queries, gpu::AttentionSchedule::block));
  Indexer block_mask_at;
  if (surveys) {
    const auto without_columns = [](const Extents& shape) {
      return Extents(shape.begin(), shape.end() - 1);
    };
    Extents shape = without_columns(lowering.shape());
    shape.back() = blocks.value();
    block_mask_at = Indexer(Layout::dense(without_columns(surveys->shape())).broadcast_to(shape));
  }
  const auto launch = [&]<class Kernel>(KernelList<Kernel>) {
    lowering.emitter().launch(
        [=](Binder& bind) {
          return Kernel{bound(bind), blocks,
                        surveys ? bind.read(*surveys).as<gpu::BlockMask>() : nullptr, block_mask_at};
        },
        work);
  };
  const bool is_narrow = std::max(p.depth, p.value_depth) <= gpu::AttentionSchedule::panel_width;
  if (lowering.factor_type() == DType::float16) {
    is_narrow ? launch(KernelList<gpu::Attention<Float16, 1>>{})
              : launch(KernelList<gpu::Attention<Float16, 2>>{});
  } else {
    is_narrow ? launch(KernelList<gpu::Attention<BFloat16, 1>>{})
              : launch(KernelList<gpu::Attention<BFloat16, 2>>{});
  }
}

}  // namespace

bool Attention::has_kernel(const Target& target, DType factor_type, const ir::Type& q,
                           const ir::Type& v) {
  const bool is_cpu = target.kernels == KernelFamily::cpu;
  const auto fits = [&](const ir::Dim& depth) {
    if (!depth.is_constant() || depth.value() == 0) return false;
    return is_cpu ? depth.value() <= cpu::Attention::max_depth
                  : depth.value() <= gpu::AttentionSchedule::max_depth && depth.value() % 8 == 0;
  };
  const bool is_alone =
      q.shape.end()[-2] == 1 && (q.dtype == DType::float32 || is_half(factor_type));
  return (is_cpu || (target.kernels == KernelFamily::gpu &&
                     (is_alone || (target.tensor_cores && is_half(factor_type))))) &&
         computes_in_float(q.dtype) && fits(q.shape.back()) && fits(v.shape.back());
}

ir::Type Attention::infer(const ir::Operands& operands) const {
  return {operands[2].dtype,
          multiplied_shape({operands[2].dtype, shape_of_scores(operands)}, operands[2])};
}

View allocate_by_query(Emitter& emit, DType dtype, const Extents& shape, bool is_grouped) {
  Axes order = all_axes(std::ssize(shape));
  if (order.size() > 3)
    std::rotate(order.end() - (is_grouped ? 4 : 3), order.end() - 2, order.end() - 1);
  const View stored = emit.allocate(dtype, permute(shape, order));
  return stored.with(stored.layout.transposed(inverse_permutation(order)));
}

PendingAttention::PendingAttention(Lowering& lowering, const Attention& op,
                                   const Extents& result, bool is_alone)
    : outline{.batches = to_int32(element_count(std::span(result).first(result.size() - 2))),
              .queries = to_int32(result.end()[-2]),
              .keys = to_int32(lowering.operands()[2].shape.end()[-2].value()),
              .depth = to_int32(lowering.operands()[0].shape.back().value()),
              .value_depth = to_int32(result.back()),
              .scoring = op.scoring} {
  const bool is_cpu = lowering.emitter().target().kernels == KernelFamily::cpu;
  using Member = AttentionProblem::Matrices AttentionProblem::*;
  const auto add = [&](Member member, std::int64_t rows, std::int64_t columns) {
    const std::size_t operand = inputs.size();
    const bool is_aligned = !is_cpu && operand < 3;
    const DType type = !is_aligned ? DType::float32
                       : is_alone  ? lowering.input(operand).dtype
                                   : lowering.factor_type();
    const Reading reading{columns, type, member == &AttentionProblem::k, is_aligned};
    const View view = lowering.prepared(operand, reading.name(), reading);
    Extents shape = result;
    shape.end()[-2] = rows;
    shape.back() = columns;
    const Layout all = view.layout.broadcast_to(shape);
    outline.*member = {{}, Indexer(all.axes(0, all.rank() - 2)), to_int32(all.strides.end()[-2])};
    inputs.emplace_back(member, view);
  };
  add(&AttentionProblem::q, outline.queries, outline.depth);
  add(&AttentionProblem::k, outline.keys, outline.depth);
  add(&AttentionProblem::v, outline.keys, outline.value_depth);
  if (op.has_bias) add(&AttentionProblem::bias, outline.queries, outline.keys);
  if (op.has_mask) add(&AttentionProblem::mask, outline.queries, outline.keys);
}

AttentionProblem PendingAttention::operator()(Binder& bind) const {
  AttentionProblem problem = outline;
  for (const auto& [member, view] : inputs) (problem.*member).data = bind.read(view);
  return problem;
}

View Attention::lower(Lowering& lowering) const {
  Emitter& emit = lowering.emitter();
  const Dims& values = lowering.operands()[2].shape;
  View result = allocate_by_query(emit, lowering.storage(), lowering.shape(),
                                  values.size() > 4 && values.end()[-3] == 1);
  if (values.end()[-2] == 0) {
    copy(emit, zero(emit, result.dtype), result);
    return result;
  }
  // The scores may have more rows than q, if a bias or a mask does.
  const bool is_alone = result.shape().end()[-2] == 1 || !emit.target().tensor_cores ||
                        !is_half(lowering.factor_type());
  PendingAttention pending(lowering, *this, result.shape(), is_alone);
  AttentionProblem& outline = pending.outline;
  outline.output_at = Indexer(result.layout.axes(0, result.layout.rank() - 2));
  outline.output_row_stride = to_int32(result.layout.strides.end()[-2]);
  const auto bound = [=](Binder& bind) {
    AttentionProblem problem = pending(bind);
    problem.output = bind.write(result);
    return problem;
  };
  const Work work{2.0 * outline.batches * outline.queries * outline.keys *
                      (outline.depth + outline.value_depth)};
  if (emit.target().kernels == KernelFamily::cpu) {
    emit.launch([=, threads = emit.target().compute_units](
                    Binder& bind) { return cpu::Attention(bound(bind), threads); },
                work);
  } else if (is_alone) {
    emit.launch([=, queries = Divisor(outline.queries)](
                    Binder& bind) { return gpu::AttendAlone{bound(bind), queries}; },
                work);
  } else {
    const bool pays = has_bias != has_mask && outline.keys > gpu::AttentionSchedule::block;
    launch_on_tensor_cores(
        lowering, outline, bound,
        pays ? std::optional(survey(lowering, outline, pending.inputs.back().second, has_mask))
             : std::nullopt,
        work);
  }
  return result;
}

}  // namespace syclone::ops
