#include "ops/attention/lowering.hpp"

#include <algorithm>
#include <numeric>

#include "ops/attention/portable/splits.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/reduce/reduction.hpp"

namespace syclone::ops {
namespace {

View make_rows_contiguous(Emitter& emit, const View& view, DType type) {
  const bool is_ready = view.dtype == type && view.layout.strides.back() == 1;
  return is_ready ? view : make_dense(emit, view, type);
}

/// Has at least two axes.
Layout as_matrices(const Layout& layout) {
  Extents shape = layout.shape;
  while (shape.size() < 2) shape.insert(shape.begin(), 1);
  return layout.broadcast_to(shape);
}

PendingPerSequence read_per_sequence(Lowering& lowering, std::size_t operand) {
  const std::optional<ir::Dims>& known = lowering.operands()[operand].elements;
  if (known && known->size() == 1) return {.offset = to_int32(known->front().value())};
  return {lowering.input(operand)};
}

}  // namespace

constinit const RowFormat float_rows{"rows", make_rows_contiguous, DType::float32};

AttentionProblem::Matrices describe_matrices(const Layout& layout, const void* data) {
  return {{data}, Indexer(layout.axes(0, layout.rank() - 2)), to_int32(layout.strides.end()[-2])};
}

View allocate_by_query(Emitter& emit, DType dtype, const Extents& shape, bool is_grouped) {
  Axes order = all_axes(std::ssize(shape));
  if (order.size() > 3)
    std::rotate(order.end() - (is_grouped ? 4 : 3), order.end() - 2, order.end() - 1);
  const View stored = emit.allocate(dtype, permute(shape, order));
  return stored.with(stored.layout.transposed(inverse_permutation(order)));
}

AttentionProblem::PerSequence PendingPerSequence::operator()(Binder& bind) const {
  if (!data) return {.offset = offset};
  return {bind.read(*data), data->layout.size() > 1 ? to_int32(data->layout.strides[0]) : 0,
          offset};
}

bool heads_fit(const Fit& fit, std::int64_t max_depth, std::int64_t unit) {
  const auto fits = [&](const ir::Dim& depth) {
    return depth.is_constant() && depth.value() != 0 && depth.value() <= max_depth &&
           depth.value() % unit == 0;
  };
  const ir::Type& q = fit.operands[0];
  return computes_in_float(q.dtype) && fits(q.shape.back()) && fits(fit.operands[2].shape.back());
}

View read_rows(Emitter& emit, View view, const RowFormat& format, std::int64_t columns) {
  view.layout = as_matrices(view.layout);
  // What a view only repeats is converted once.
  for (std::int64_t axis = 0; axis < view.layout.rank(); ++axis) {
    if (view.layout.strides[axis] == 0) view.layout.shape[axis] = 1;
  }
  Extents shape = view.shape();
  shape.back() = columns;
  view.layout = view.layout.broadcast_to(shape);
  return format.convert(emit, view, format.type.value_or(view.dtype));
}

PendingAttention::PendingAttention(Lowering& lowering, const Attention& op, const Extents& result,
                                   const RowFormat& format)
    : outline{.batches = to_int32(element_count(std::span(result).first(result.size() - 2))),
              .queries = to_int32(result.end()[-2]),
              .keys = to_int32(lowering.operands()[2].shape.end()[-2].value()),
              .depth = to_int32(lowering.operands()[0].shape.back().value()),
              .value_depth = to_int32(result.back()),
              .scoring = op.scoring} {
  using Member = AttentionProblem::Matrices AttentionProblem::*;
  const auto add = [&](Member member, RowFormat wanted, std::int64_t rows, std::int64_t columns) {
    const std::size_t operand = inputs.size();
    if (!wanted.type) wanted.type = lowering.input(operand).dtype;
    // The op has k as [depth, key], and kernels read it as [key, depth].
    const bool transposes = member == &AttentionProblem::k;
    const View view = lowering.prepared(
        operand,
        concat(transposes ? "transposed " : "", wanted.name, " of ", columns, " ", *wanted.type),
        [=](Emitter& emit, View given) {
          if (transposes) given.layout = swap_last_axes(as_matrices(given.layout));
          return read_rows(emit, given, wanted, columns);
        });
    Extents shape = result;
    shape.end()[-2] = rows;
    shape.back() = columns;
    outline.*member = describe_matrices(view.layout.broadcast_to(shape));
    inputs.emplace_back(member, view);
  };
  add(&AttentionProblem::q, format, outline.queries, outline.depth);
  add(&AttentionProblem::k, format, outline.keys, outline.depth);
  add(&AttentionProblem::v, format, outline.keys, outline.value_depth);
  if (op.has_bias) add(&AttentionProblem::bias, float_rows, outline.queries, outline.keys);
  if (op.has_mask) add(&AttentionProblem::mask, float_rows, outline.queries, outline.keys);

  std::size_t next = op.first_extra();
  ends = op.has_ends ? read_per_sequence(lowering, next++)
                     : PendingPerSequence{.offset = outline.keys};
  if (op.has_starts) starts = read_per_sequence(lowering, next++);
  if (op.has_sinks) sinks = dense_input(lowering, next, DType::float32);
  outline.heads =
      Divisor(result.size() > 2 ? outline.batches / std::max<std::int64_t>(result[0], 1) : 1);
  const auto repeats = [](const AttentionProblem::Matrices& matrices) {
    const Indexer::Axis& innermost = matrices.batch_at.axes[0];
    return innermost.stride == 0 ? innermost.extent.value() : 1;
  };
  outline.sharing =
      std::gcd(std::gcd(repeats(outline.k), repeats(outline.v)), outline.heads.value());
}

AttentionProblem PendingAttention::operator()(Binder& bind) const {
  AttentionProblem problem = outline;
  for (const auto& [member, view] : inputs) (problem.*member).data = bind.read(view);
  if (output) problem.output = bind.write(*output);
  problem.ends = ends(bind);
  problem.starts = starts(bind);
  if (sinks) problem.sinks = bind.read(*sinks).as<float>();
  return problem;
}

void PendingAttention::write_to(const View& result) {
  output = result;
  outline.output_at = Indexer(result.layout.axes(0, result.layout.rank() - 2));
  outline.output_row_stride = to_int32(result.layout.strides.end()[-2]);
}

Work PendingAttention::work(int with_keys, int with_values) const {
  const AttentionProblem& p = outline;
  return {2.0 * p.batches * p.queries * p.keys *
          (with_keys * p.depth + with_values * p.value_depth)};
}

PendingSplits::PendingSplits(Emitter& emit, const AttentionProblem& p, std::int64_t count) {
  if (count > 1 && p.value_depth % portable::JoinSplits::run == 0)
    parts = emit.allocate(DType::float32, {std::int64_t{p.batches} * p.queries, count,
                                           p.value_depth + AttentionSplits::extra});
}

AttentionSplits PendingSplits::operator()(Binder& bind) const {
  if (!parts) return {};
  return {bind.write(*parts).as<float>(), to_int32(parts->shape()[1]), to_int32(parts->shape()[2])};
}

void PendingSplits::join(Emitter& emit, const PendingAttention& attention) const {
  if (!parts) return;
  emit.launch([*this, attention](Binder& bind) {
    AttentionProblem problem = attention.outline;
    problem.output = bind.write(attention.output.value());
    return portable::JoinSplits{problem, (*this)(bind)};
  });
}

View lower_attention(const Attention& op, Lowering& lowering, const RowFormat& format,
                     const std::function<void(const PendingAttention&)>& launch) {
  Emitter& emit = lowering.emitter();
  const ir::Dims& values = lowering.operands()[2].shape;
  Extents padded = lowering.shape();
  padded.back() = round_up<std::int64_t>(padded.back(), format.unit);
  const View rows = lowering.is_output()
                        ? emit.allocate(lowering.storage(), padded)
                        : allocate_by_query(emit, lowering.storage(), padded,
                                            values.size() > 4 && values.end()[-3] == 1);
  View result = rows.with(rows.layout.sliced(rows.layout.rank() - 1, 0, lowering.shape().back()));
  if (values.end()[-2] == 0) {
    copy(emit, zero(emit, result.dtype), result);
    return result;
  }
  PendingAttention pending(lowering, op, result.shape(), format);
  pending.outline.depth = round_up(pending.outline.depth, format.unit);
  pending.outline.value_depth = to_int32(padded.back());
  pending.write_to(rows);
  launch(pending);
  return result;
}

AttentionGradientProblem PendingAttentionGradient::operator()(Binder& bind, std::size_t first,
                                                              std::size_t end) const {
  AttentionGradientProblem problem{
      forward(bind), describe_matrices(seed.layout, bind.read(seed).data), {}};
  for (std::size_t index = first; index < end; ++index) {
    const View& result = results.at(index);
    problem.results.at(index) = describe_matrices(result.layout, bind.write(result).data);
  }
  return problem;
}

View lower_attention_gradient(const AttentionGradient& op, Lowering& lowering,
                              const RowFormat& format, bool can_sum_heads,
                              const std::function<void(const PendingAttentionGradient&)>& launch) {
  Emitter& emit = lowering.emitter();
  const DType type = format.type.value();
  const std::size_t seed_operand = lowering.operands().size() - 1;
  const Extents shape = ir::to_extents(lowering.operands()[seed_operand].shape);
  const auto needs_sum = [&](std::size_t index) {
    return index > 0 && op.sums_heads && !can_sum_heads;
  };
  std::array<View, 3> results;
  for (std::size_t index = 0; index < results.size(); ++index) {
    Extents own = ir::to_extents(lowering.type().items[index].shape);
    const std::optional<View> part = lowering.item_destination(index);
    if (needs_sum(index)) {
      own.end()[-3] = shape.end()[-3];
      results[index] = emit.allocate(type, own);
    } else {
      results[index] = part && part->dtype == type && part->has_aligned_rows()
                           ? *part
                           : allocate_by_query(emit, type, own, op.sums_heads);
    }
  }
  if (element_count(shape) == 0 || results[1].layout.size() == 0) {
    for (const View& result : results) copy(emit, zero(emit, type), result);
  } else {
    const View seed = format.convert(emit, lowering.input(seed_operand), type);
    launch({{lowering, op.forward, shape, format}, seed, results});
  }
  for (std::size_t index = 0; const View& result : results) {
    lowering.give_item(index,
                       needs_sum(index)
                           ? launch_reduction(emit, {}, result, {std::ssize(shape) - 3}, type, type)
                           : result);
    ++index;
  }
  return results[0];
}

}  // namespace syclone::ops
