#include "ops/fused_attention.hpp"

#include <array>

#include "kernels/cpu/attention.hpp"
#include "kernels/gpu/kernels.hpp"
#include "ops/map.hpp"
#include "ops/matmul.hpp"
#include "ops/product_gpu.hpp"

namespace syclone::ops {
namespace {

using ir::Dims;
using ir::View;

Dims shape_of_scores(const ir::Operands& operands) {
  Dims shape = multiplied_shape(operands[0], operands[1]);
  for (std::size_t index = 3; index < operands.size(); ++index)
    shape = ir::broadcast_shapes(shape, operands[index].shape);
  return shape;
}

/// The operand as matrices of `type` with contiguous rows of `columns` elements.
View as_matrices(ir::Lowering& lowering, std::size_t operand, std::int64_t columns, bool transposes,
                 DType type) {
  return lowering.prepared(operand,
                           concat(transposes ? "transposed " : "", "rows of ", columns, " ", type),
                           [&](ir::Emitter& emit, View view) {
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
                             if (is_half(type)) return align_rows(emit, view, type);
                             return view.dtype == DType::float32 && view.layout.strides.back() == 1
                                        ? view
                                        : make_dense(emit, view, DType::float32);
                           });
}

/// Puts the queries outside the heads, where the next op of a transformer wants them.
View allocate_by_query(ir::Lowering& lowering) {
  const Extents shape = lowering.shape();
  Axes order = all_axes(std::ssize(shape));
  if (order.size() > 3) std::swap(order.end()[-2], order.end()[-3]);
  const View stored = lowering.emitter().allocate(lowering.storage(), permute(shape, order));
  return stored.with(stored.layout.transposed(order));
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
  return (is_cpu ||
          (target.kernels == KernelFamily::gpu && target.tensor_cores && is_half(factor_type))) &&
         computes_in_float(q.dtype) && fits(q.shape.back()) && fits(v.shape.back());
}

ir::Type Attention::infer(const ir::Operands& operands) const {
  return {operands[2].dtype,
          multiplied_shape({operands[2].dtype, shape_of_scores(operands)}, operands[2])};
}

View Attention::lower(ir::Lowering& lowering) const {
  ir::Emitter& emit = lowering.emitter();
  const ir::Operands& operands = lowering.operands();
  View result = allocate_by_query(lowering);
  const Layout batch = result.layout.axes(0, result.layout.rank() - 2);
  const auto narrow = [](const ir::Dim& size) { return static_cast<std::int32_t>(size.value()); };
  AttentionProblem outline{.output_at = Indexer(batch),
                           .output_row_stride = narrow(result.layout.strides.end()[-2]),
                           .batches = narrow(batch.size()),
                           .queries = narrow(result.shape().end()[-2]),
                           .keys = narrow(operands[2].shape.end()[-2]),
                           .depth = narrow(operands[0].shape.back()),
                           .value_depth = narrow(result.shape().back()),
                           .scoring = scoring};
  if (outline.keys == 0) {
    copy(emit, zero(emit, result.dtype), result);
    return result;
  }

  const bool is_cpu = emit.target().kernels == KernelFamily::cpu;
  using Member = AttentionProblem::Matrices AttentionProblem::*;
  std::vector<std::pair<Member, View>> inputs;
  const auto add = [&](Member member, std::int64_t rows, std::int64_t columns) {
    const DType type = is_cpu || inputs.size() > 2 ? DType::float32 : lowering.factor_type();
    const View view =
        as_matrices(lowering, inputs.size(), columns, member == &AttentionProblem::k, type);
    Extents shape = result.shape();
    shape.end()[-2] = rows;
    shape.back() = columns;
    const Layout all = view.layout.broadcast_to(shape);
    outline.*member = {{}, Indexer(all.axes(0, batch.rank())), narrow(all.strides.end()[-2])};
    inputs.emplace_back(member, view);
  };
  add(&AttentionProblem::q, outline.queries, outline.depth);
  add(&AttentionProblem::k, outline.keys, outline.depth);
  add(&AttentionProblem::v, outline.keys, outline.value_depth);
  if (has_bias) add(&AttentionProblem::bias, outline.queries, outline.keys);
  if (has_mask) add(&AttentionProblem::mask, outline.queries, outline.keys);
  const auto bound = [=](ir::Binder& bind) {
    AttentionProblem problem = outline;
    for (const auto& [member, view] : inputs) (problem.*member).data = bind.read(view);
    problem.output = bind.write(result);
    return problem;
  };
  const ir::Work work{2.0 * outline.batches * outline.queries * outline.keys *
                      (outline.depth + outline.value_depth)};
  const auto launch_on_gpu = [&]<class T>(T) {
    const Divisor blocks(ceil_div(outline.queries, gpu::AttentionSchedule::block));
    if (std::max(outline.depth, outline.value_depth) <= gpu::AttentionSchedule::panel_width) {
      emit.launch([=](ir::Binder& bind) { return gpu::Attention<T, 1>{bound(bind), blocks}; },
                  work);
    } else {
      emit.launch([=](ir::Binder& bind) { return gpu::Attention<T, 2>{bound(bind), blocks}; },
                  work);
    }
  };
  if (is_cpu) {
    emit.launch([=, threads = emit.target().compute_units](
                    ir::Binder& bind) { return cpu::Attention(bound(bind), threads); },
                work);
  } else if (lowering.factor_type() == DType::float16) {
    launch_on_gpu(Float16{});
  } else {
    launch_on_gpu(BFloat16{});
  }
  return result;
}

}  // namespace syclone::ops
