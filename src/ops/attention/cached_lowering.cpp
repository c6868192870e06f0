#include "ops/attention/cached_lowering.hpp"

#include <cmath>

#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

/// `view` if its rows can be read in aligned runs of eight, and else a dense copy.
View in_aligned_runs(Emitter& emit, const View& view) {
  const Extents& strides = view.layout.strides;
  const bool is_ready =
      strides.back() == 1 && view.is_aligned() &&
      std::all_of(strides.begin(), strides.end() - 1, [](auto stride) { return stride % 8 == 0; });
  return is_ready ? view : make_dense(emit, view, view.dtype);
}

/// The cache that the new rows go into, as the op's result `item`.
View prepare_cache(const CachedAttention& op, Lowering& lowering, std::size_t item, DType type,
                   const PendingPerSequence& ends) {
  const std::size_t operand = CachedAttention::past_key + item - 1;
  if (op.cache == CachedAttention::Cache::in_place) return lowering.input(operand);
  Emitter& emit = lowering.emitter();
  View cache = emit.allocate(type, ir::to_extents(lowering.type().items[item].shape));
  if (!op.has(CachedAttention::past_key) || cache.layout.size() == 0) return cache;
  const Extents& shape = cache.shape();
  if (const View past = lowering.input(operand); past.shape()[2] > 0)
    copy(emit, past, cache.with(cache.layout.sliced(2, 0, past.shape()[2])));
  emit.launch([=](Binder& bind) {
    return portable::ClearCache{
        bind.write(cache),  ends(bind),
        Divisor(shape[2]),  Divisor(shape[1]),
        to_int32(shape[3]), static_cast<std::uint32_t>(cache.layout.size() / shape[3])};
  });
  return cache;
}

PendingHeads prepare_heads(const CachedAttention& op, Lowering& lowering, DType type) {
  using enum CachedAttention::Operand;
  Emitter& emit = lowering.emitter();
  PendingHeads heads{.ends = {lowering.input(last), 1}};
  for (std::size_t part = 0; part < 3; ++part) {
    heads.from[part] = in_aligned_runs(emit, lowering.input(part));
    if (part > 0) heads.to[part] = prepare_cache(op, lowering, part, type, heads.ends);
  }
  const Extents& shape = heads.from[query].shape();
  heads.to[query] = allocate_by_query(emit, heads.to[key].dtype, shape);
  heads.outline = {.is_interleaved = op.is_interleaved,
                   .epsilons = op.epsilons,
                   .batch = to_int32(shape[0]),
                   .heads = to_int32(shape[1]),
                   .shared_heads = to_int32(heads.to[key].shape()[1]),
                   .tokens = to_int32(shape[2]),
                   .added = to_int32(heads.from[key].shape()[2]),
                   .depth = to_int32(shape[3]),
                   .capacity = to_int32(heads.to[key].shape()[2]),
                   .faults = {emit.fault("a sequence is longer than its cache")}};
  for (std::size_t index = 0; index < 2; ++index) {
    if (op.has(cosines)) heads.tables[index] = dense_input(lowering, op.at(cosines) + index);
    if (op.has(query_scale))
      heads.scales[index] = dense_input(lowering, op.at(query_scale) + index, DType::float32);
  }
  if (const std::optional<View>& table = heads.tables[0]) {
    heads.outline.table_rows = to_int32(table->shape()[0]);
    heads.outline.pairs = to_int32(table->shape()[1]);
    heads.outline.faults[1] = emit.fault(
        concat("a position is out of range for the ", table->shape()[0], " of cos_cache"));
  }
  if (op.has(positions)) {
    const View given = lowering.input(op.at(positions));
    heads.positions =
        make_dense(emit, given.with(given.layout.broadcast_to({shape[0], shape[2]})), DType::int64);
    heads.outline.position_stride = heads.outline.tokens;
  }
  return heads;
}

}  // namespace

HeadsProblem PendingHeads::operator()(Binder& bind, bool writes_queries) const {
  HeadsProblem problem = outline;
  for (std::size_t part = 0; part < 3; ++part) {
    const Extents& strides = from[part].layout.strides;
    problem.from[part] = {bind.read(from[part]),
                          {to_int32(strides[0]), to_int32(strides[1]), to_int32(strides[2])}};
    if (part > 0 || writes_queries) problem.to[part] = bind.write(to[part]);
  }
  problem.ends = ends(bind);
  if (positions) problem.positions = bind.read(*positions);
  for (std::size_t index = 0; index < 2; ++index) {
    if (const auto& table = tables[index])
      (index == 0 ? problem.cosines : problem.sines) = bind.read(*table);
    if (const auto& scale = scales[index]) problem.scales[index] = bind.read(*scale).as<float>();
  }
  problem.fault_flag = bind.fault_flag();
  return problem;
}

void PendingHeads::launch(Emitter& emit) const {
  if (has_wide_runs()) {
    emit.launch([*this](Binder& bind) { return portable::PlaceHeads<8>((*this)(bind)); });
  } else {
    emit.launch([*this](Binder& bind) { return portable::PlaceHeads<1>((*this)(bind)); });
  }
}

bool cached_heads_fit(const CachedAttention& op, const Fit& fit, std::int64_t max_depth,
                      std::int64_t unit) {
  return op.cache != CachedAttention::Cache::sliding && heads_fit(fit, max_depth, unit) &&
         fit.operands[0].shape.back() == fit.operands[2].shape.back();
}

View lower_cached_attention(
    const CachedAttention& op, Lowering& lowering, DType type,
    const std::function<void(const PendingHeads&, const PendingAttention&)>& launch) {
  Emitter& emit = lowering.emitter();
  const PendingHeads heads = prepare_heads(op, lowering, type);
  const HeadsProblem& h = heads.outline;
  const Extents& shape = heads.from[0].shape();
  View result = allocate_by_query(emit, lowering.storage(), shape);
  lowering.give_item(0, result);
  for (const std::size_t item : {1, 2}) lowering.give_item(item, heads.to[item]);
  if (result.layout.size() == 0) return result;
  require(h.capacity > 0, "there are no keys");

  PendingAttention attention;
  attention.outline = {.batches = h.batch * h.heads,
                       .queries = h.tokens,
                       .keys = h.capacity,
                       .depth = h.depth,
                       .value_depth = h.depth,
                       .scoring = op.scoring,
                       .heads = Divisor(h.heads),
                       .sharing = h.heads / h.shared_heads,
                       .queries_come_last = true};
  if (op.scoring.scale == 0)
    attention.outline.scoring.scale = static_cast<float>(1 / std::sqrt(h.depth));
  const auto add = [&](AttentionProblem::Matrices AttentionProblem::* member, const View& view,
                       const Layout& layout) {
    attention.outline.*member = describe_matrices(layout);
    attention.inputs.emplace_back(member, view);
  };
  add(&AttentionProblem::q, heads.to[0], heads.to[0].layout);
  for (const auto& [member, cache] :
       {std::pair(&AttentionProblem::k, heads.to[1]), {&AttentionProblem::v, heads.to[2]}}) {
    const Layout rows = split_axis(cache, 1, h.shared_heads).layout;
    add(member, cache,
        rows.broadcast_to(
            {h.batch, h.shared_heads, attention.outline.sharing, h.capacity, h.depth}));
  }
  if (op.has(CachedAttention::bias)) {
    View bias = lowering.input(op.at(CachedAttention::bias));
    if (const std::int64_t missing = h.capacity - bias.shape()[3]; missing > 0)
      bias =
          pad(emit, bias, Shape(4), {0, 0, 0, missing}, zero(emit, DType::float32), DType::float32);
    bias = read_rows(emit, bias.with(bias.layout.sliced(3, 0, h.capacity)), float_rows, h.capacity);
    add(&AttentionProblem::bias, bias,
        bias.layout.broadcast_to({h.batch, h.heads, h.tokens, h.capacity}));
  }
  attention.ends = heads.ends;
  if (op.has(CachedAttention::sinks))
    attention.sinks = dense_input(lowering, op.at(CachedAttention::sinks), DType::float32);
  attention.write_to(result);
  launch(heads, attention);
  return result;
}

}  // namespace syclone::ops
