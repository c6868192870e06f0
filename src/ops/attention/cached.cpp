#include "ops/attention/cached.hpp"

#include "ops/attention/dot_product.hpp"
#include "ops/build.hpp"
#include "ops/movement/padding.hpp"
#include "ops/nn/rms_norm.hpp"

namespace syclone::ops {
namespace {

using Cache = CachedAttention::Cache;

/// For each row of `like`, the row `rows` of `x`, or zeros if there is none.
Value take_rows(Value x, Value rows, Value like_result) {
  const Value beyond = extent(x, 2);
  const Value inside = both(less_equal(like(rows, 0), rows), less(rows, beyond));
  return invoke("GatherElements",
                {pad_axis(x, 2, 0, 1), expand(select(inside, rows, beyond), shape_of(like_result))},
                {{"axis", std::int64_t{2}}});
}

/// How many positions a sliding cache of this capacity has dropped. It drops as many at once as
/// leave the window.
Value count_dropped(Value length, Value capacity, std::int32_t window) {
  const Value step = maximum(capacity - (window - 1), like(capacity, 1));
  return (maximum(length - capacity, like(length, 0)) + step - 1) / step * step;
}

/// Spreads sliding caches out to their positions, attends, and keeps what they then hold.
Value expand_sliding(const CachedAttention& op, CachedAttention::Given given) {
  using enum CachedAttention::Operand;
  const std::int32_t window = op.scoring.window;
  const Value lengths = along(cast(given[last], DType::int64) + 1, 0, 4);
  const Value earlier = maximum(lengths - extent(given[key], 2), like(lengths, 0));
  const Value old_capacity = extent(given[past_key], 2);
  const Value capacity = maximum(old_capacity, minimum(given[total], like(given[total], window)));
  const auto shaped = [](Value fresh, Value rows) {
    return filled(fresh.graph(), 0, fresh.dtype(), {shape_of(fresh, 0, 2), rows, extent(fresh, 3)});
  };
  for (const auto [past, fresh] : {std::pair(past_key, key), std::pair(past_value, value)}) {
    const Value whole = shaped(given[fresh], given[total]);
    const Value rows = positions_along(whole, 2) - count_dropped(earlier, old_capacity, window);
    given[past] =
        take_rows(reshape_like(given[past], shaped(given[fresh], old_capacity)), rows, whole);
  }
  CachedAttention plain = op;
  plain.cache = Cache::copied;
  Values results = results_of(plain.of(given));
  for (Value& cache : std::span(results).subspan(1)) {
    const Value kept = shaped(cache, capacity);
    cache =
        take_rows(cache, positions_along(kept, 2) + count_dropped(lengths, capacity, window), kept);
  }
  return ir::make<ir::Tuple>(results);
}

/// `starts` is null if they are zero. `extend(past, fresh)` gives a whole cache.
template <class Extend>
DotProductAttention attention_of(const CachedAttention& op, const CachedAttention::Given& given,
                                 Value starts, const Extend& extend) {
  using enum CachedAttention::Operand;
  const auto prepare = [&](Value x, Value scale, float epsilon) {
    if (scale) x = rms_norm(x, scale, epsilon);
    if (!given[cosines]) return x;
    const Value steps = unsqueeze(iota(extent(x, 2)), {0});
    const Value places = given[positions] ? narrow(given[positions], 1, 0, extent(x, 2))
                         : starts         ? unsqueeze(starts, {1}) + steps
                                          : steps;
    return rotate_pairs(x, gather(given[cosines], places, 0), gather(given[sines], places, 0),
                        op.is_interleaved);
  };
  const Scoring& scoring = op.scoring;
  DotProductAttention attention{
      .query = prepare(given[query], given[query_scale], op.epsilons[0]),
      .key = extend(given[past_key], prepare(given[key], given[key_scale], op.epsilons[1])),
      .value = extend(given[past_value], given[value]),
      .scale = scoring.scale != 0 ? std::optional(scoring.scale) : std::nullopt,
      .softcap = scoring.softcap,
      .may_hide_all = scoring.zeroes == Scoring::Zeroes::masked_rows,
      .is_causal = scoring.is_causal,
      .window = scoring.window,
      .extras = {cast(given[last], DType::int64) + 1, starts, given[sinks]}};
  if (given[bias])
    attention.bias = pad_axis(given[bias], 3, 0, extent(attention.key, 2) - extent(given[bias], 3));
  return attention;
}

}  // namespace

Value CachedAttention::of(const Given& given) const {
  CachedAttention op = *this;
  op.present = 0;
  Values operands;
  for (unsigned index = 0; index < given.size(); ++index) {
    if (!given[index]) continue;
    op.present |= 1U << index;
    operands.push_back(given[index]);
  }
  return ir::make<CachedAttention>(operands, op);
}

CachedAttention::Given CachedAttention::operands_in(std::span<const Value> operands) const {
  Given given;
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (const auto operand = static_cast<Operand>(index); has(operand))
      given[index] = operands[at(operand)];
  }
  return given;
}

ir::Type CachedAttention::infer(const ir::Operands& operands) const {
  const ir::Dims& q = operands[query].shape;
  const ir::Dims& k = operands[key].shape;
  const ir::Dims& v = operands[value].shape;
  const DType dtype = operands[query].dtype;
  require(is_float(dtype) && operands[key].dtype == dtype && operands[value].dtype == dtype,
          "expected queries, keys and values of one float type");
  require(k[1] != 0 && !differ(floor_div(q[1], k[1]) * k[1], q[1]) && !differ(q[0], k[0]) &&
              !differ(q[3], k[3]) && !differ(k[0], v[0]) && !differ(k[1], v[1]) &&
              !differ(k[2], v[2]),
          "the queries ", q, ", keys ", k, " and values ", v,
          " do not fit each other as [batch, head, token, size]");
  require(!differ(k[2], q[2]) || !differ(k[2], 0),
          "the key needs as many tokens as the query, or none, but has the shape ", k);
  const auto check = [&](Operand operand, const char* name, const ir::Dims& wanted,
                         bool broadcasts = false) {
    if (!has(operand)) return;
    const ir::Dims& shape = operands[at(operand)].shape;
    const auto fits = [&](const ir::Dim& own, const ir::Dim& other) {
      return !differ(own, other) || (broadcasts && !differ(own, 1));
    };
    require(std::ranges::equal(shape, wanted, fits), name, " has the shape ", shape, ": expected ",
            wanted);
  };
  const ir::Dim any = ir::Dim::unknown();
  check(last, "seqlens_k", {q[0]}, true);
  check(cosines, "cos_cache", {any, any});
  if (has(cosines)) {
    const ir::Dims& table = operands[at(cosines)].shape;
    check(sines, "sin_cache", table);
    require(!(table[1] * 2 - q[3] - 1).is_nonnegative(), "cos_cache has ", table[1],
            " angles for heads of ", q[3]);
  }
  check(positions, "position_ids", {q[0], q[2]}, true);
  check(bias, "attention_bias", {q[0], q[1], q[2], any}, true);
  check(sinks, "head_sink", {q[1]});
  check(query_scale, "q_norm_weight", {q[3]});
  check(key_scale, "k_norm_weight", {q[3]});

  ir::Dim capacity = k[2];
  if (has(past_key)) {
    check(past_key, "past_key", {k[0], k[1], any, any});
    const ir::Dim past = operands[past_key].shape[2];
    // A state cannot know the size of a head that the model only names, while the cache is empty.
    const bool is_filled = differ(past, 0);
    check(past_key, "past_key", {k[0], k[1], past, is_filled ? k[3] : any});
    check(past_value, "past_value", {v[0], v[1], past, is_filled ? v[3] : any});
    require(cache == Cache::in_place ||
                (operands[past_key].dtype == dtype && operands[past_value].dtype == dtype),
            "past_key and past_value must be ", dtype);
    const ir::Dim least = operands[total].integers().at(0);
    capacity = cache == Cache::in_place
                   ? past
                   : max(past, cache == Cache::sliding ? min(least, scoring.window) : least);
  }
  return {.dtype = dtype,
          .items = {{dtype, {q[0], q[1], q[2], v[3]}},
                    {dtype, {k[0], k[1], capacity, k[3]}},
                    {dtype, {v[0], v[1], capacity, v[3]}}}};
}

Value CachedAttention::simplified(const Values& operands) const {
  Given given = operands_in(operands);
  const ir::Dim& tokens = given[query].shape()[2];
  if (cache != Cache::copied || !has(past_key) || given[past_key].shape()[2] != 0 ||
      given[key].shape()[2] != tokens || given[total].type().integers() != ir::Dims{tokens})
    return {};
  const DotProductAttention attention =
      attention_of(*this, given, {}, [](Value /*past*/, Value fresh) { return fresh; });
  return ir::make<ir::Tuple>({attention.result(), attention.key, attention.value});
}

Value CachedAttention::expand(std::span<const Value> operands) const {
  const Given given = operands_in(operands);
  if (cache == Cache::sliding) return expand_sliding(*this, given);
  const Value lengths = cast(given[last], DType::int64) + 1;
  const auto start_of = [&](Value x) { return maximum(lengths - extent(x, 2), like(lengths, 0)); };

  const auto extend = [&](Value past, Value fresh) {
    if (!past) return fresh;
    if (cache == Cache::in_place) return append(past, fresh, start_of(fresh), 2);
    const Value cached = along(start_of(fresh), 0, 4);
    past = reshape_to(past, {shape_of(past, 0, 3), extent(fresh, 3)});
    const Value room = pad_axis(keep_if(less(positions_along(past, 2), cached), past), 2, 0,
                                maximum(given[total] - extent(past, 2), like(cached, 0)));
    const Value targets = ops::expand(cached + positions_along(fresh, 2), shape_of(fresh));
    return invoke("ScatterElements", {room, targets, fresh}, {{"axis", std::int64_t{2}}});
  };

  const DotProductAttention attention = attention_of(*this, given, start_of(given[query]), extend);
  return ir::make<ir::Tuple>({attention.result(), attention.key, attention.value});
}

}  // namespace syclone::ops
