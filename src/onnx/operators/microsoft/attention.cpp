// The attention operators of the com.microsoft domain, as ONNX Runtime's CPU kernels define them.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <utility>

#include "ops/attention/cached.hpp"
#include "ops/attention/dot_product.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/expect.hpp"

namespace syclone::ops {
namespace {

/// Throws `Error` for any input that is given from `first` on. `names` are the schema's.
void refuse_inputs(const Call& call, std::size_t first, std::initializer_list<const char*> names) {
  for (const char* name : names) require(!call[first++], "the input ", name, " is not supported");
}

void refuse_flags(const Call& call, std::initializer_list<const char*> names) {
  for (const char* name : names)
    require(call.integer(name, 0) <= 0, "the attribute '", name, "' is not supported");
}

DotProductAttention attention_of(const Call& call, Value query, Value key, Value value) {
  const float scale = call.get("scale", 0.0F);
  return {.query = query,
          .key = key,
          .value = value,
          .scale = scale != 0 ? std::optional(scale) : std::nullopt};
}

/// A vector holds each sequence's end; then its start, or else offsets that padding makes needless.
Value keys_within(Value given, Value batch, Value keys) {
  const Value size = extent(given, 0);
  const Value has_starts = equal(size, batch * 2);
  const Value is_known = either(equal(size, batch), either(has_starts, equal(size, batch * 3 + 2)));
  const Value bounds =
      cast(expect(given, is_known,
                  "a mask of one axis needs batch, 2 * batch or 3 * batch + 2 elements"),
           DType::int64);
  if (given.shape() == batch.type().integers()) return less(keys, along(bounds, 0, 4));
  const Value first = keep_if(has_starts, batch);
  const Value starts = keep_if(has_starts, narrow(bounds, 0, first, first + batch));
  return both(less_equal(along(starts, 0, 4), keys),
              less(keys, along(narrow(bounds, 0, 0, batch), 0, 4)));
}

/// Whether a mask keeps each key, shaped to broadcast against the scores.
Value kept_keys(Value mask, Value query, Value key) {
  require(1 <= mask.rank() && mask.rank() <= 4, "a mask of the shape ", mask.shape(),
          " is not supported");
  const Value total = extent(key, 2);
  if (mask.rank() == 1) return keys_within(mask, extent(query, 0), iota(total));
  if (mask.rank() < 4)
    return less(like(mask, 0), unsqueeze(mask, mask.rank() == 2 ? Axes{1, 2} : Axes{1}));
  // Megatron's mask has a row and a column for each position that the model may reach.
  mask = expect(mask, less_equal(total, minimum(extent(mask, 2), extent(mask, 3))),
                "a mask of four axes needs a row and a column for each key");
  return less(like(mask, 0), narrow(narrow(mask, 2, total - extent(query, 2), total), 3, 0, total));
}

/// What Attention and MultiHeadAttention share. `past` counts the keys of earlier runs.
Value attend(const Call& call, const std::array<Value, 3>& parts, Value past, Value mask,
             Value bias) {
  const auto [query, key, value] = parts;
  DotProductAttention attention = attention_of(call, query, key, value);
  const float filter = call.get("mask_filter_value", -10000.0F);
  if (bias) attention.bias = widen(bias);
  if (mask) {
    const Value zero = call.graph.scalar(0, wide_type(query.dtype()));
    const Value penalty = select(kept_keys(mask, query, key), zero, like(zero, filter));
    attention.bias = bias ? attention.bias + penalty : penalty;
  }
  const bool is_causal = call.flag("unidirectional");
  if (is_causal && !attention.bias &&
      key.shape()[2] == past.type().integers().at(0) + query.shape()[2]) {
    attention.is_causal = true;
    attention.extras.starts = past;
  } else if (is_causal) {
    // The last query sees all keys, also where there are more of them than queries.
    const Value rows = unsqueeze(iota(extent(query, 2)), {1});
    const Value total = extent(key, 2);
    const Value is_seen =
        less_equal(iota(total), select(equal(rows + 1, extent(query, 2)), total, rows + past));
    if (attention.bias) {
      const Value lowest = like(attention.bias, std::numeric_limits<float>::lowest());
      attention.bias = select(is_seen, attention.bias, lowest);
    } else {
      attention.mask = is_seen;
    }
  }
  return join_heads(attention.result());
}

std::vector<Value> define_attention(const Call& call) {
  refuse_flags(call, {"do_rotary", "past_present_share_buffer"});
  call.ignore("rotary_embedding_dim");
  const std::int64_t heads = head_count(call, "num_heads");
  const Value weights = input_of_rank(call, 1, 2);
  const std::int64_t columns = weights.shape()[1].value();
  const Shape sizes = call.get("qkv_hidden_sizes", Shape(3, columns / 3));
  const auto fits = [&](std::int64_t size) { return 0 <= size && size <= columns; };
  require(sizes.size() == 3 && std::ranges::all_of(sizes, fits) &&
              std::reduce(sizes.begin(), sizes.end()) == columns,
          "cannot split the weights' ", columns, " columns into the qkv_hidden_sizes ", sizes);
  const Value projected = call[2] ? matmul(call[0], weights) + call[2] : matmul(call[0], weights);
  const Value past = call[4] ? input_of_rank(call, 4, 5) : Value();
  std::array<Value, 3> parts;
  for (std::int64_t index = 0, start = 0; index < 3; start += sizes[index++]) {
    const Value part = split_heads(narrow(projected, -1, start, start + sizes[index]), heads);
    parts[index] = past && index > 0 ? join({pick(past, 0, index - 1), part}, 2) : part;
  }
  return {attend(call, parts, past ? extent(past, 3) : call.graph.integers({0}), call[3], call[5]),
          call.output_count > 1 ? stack({parts[1], parts[2]}, 0) : Value()};
}

/// Query, key or value. Packed ones are [batch, token, head, part, size].
Value unpacked(const Call& call, std::int64_t index) {
  const std::int64_t holder = call[0].rank() == 5 ? 0 : index > 0 && call[1].rank() == 5 ? 1 : -1;
  if (holder < 0) return call[index];
  require(!differ(call[holder].shape()[3], 3 - holder) && (index == holder || !call[index]),
          "input ", holder, " has the shape ", call[holder].shape(), ": expected it to pack ",
          3 - holder, " inputs, which are otherwise left out");
  return merge(pick(call[holder], 3, index - holder), 2, 4);
}

std::vector<Value> define_multi_head_attention(const Call& call) {
  refuse_inputs(call, 8, {"past_sequence_length", "cache_indirection"});
  require(bool(call[6]) == bool(call[7]), "past_key and past_value must be given together");
  const std::int64_t heads = head_count(call, "num_heads");
  std::array<Value, 3> parts;
  Value start = call.graph.integers({0});
  for (std::int64_t index = 0; index < 3; ++index) {
    const Value given = unpacked(call, index);
    if (index > 0 && given.rank() == 4) {  // A cache of cross-attention, which has its bias.
      require(!call[6], "past_key cannot be given with a key of four axes");
      parts[index] = given;
      continue;
    }
    const Value end = start + extent(given, -1);
    const Value part = split_heads(call[3] ? given + narrow(call[3], 0, start, end) : given, heads);
    parts[index] = index > 0 && call[6] ? join({call[5 + index], part}, 2) : part;
    start = end;
  }
  const Value past = call[6] ? extent(call[6], 2) : call.graph.integers({0});
  return {attend(call, parts, past, call[4], call[5]), parts[1], parts[2]};
}

/// Rotates by the angles of `positions`, [batch or 1, token].
Value rotate(Value x, Value positions, Value cosines, Value sines, bool interleaved) {
  require(positions.rank() == 2 && cosines.rank() == 2 && sines.rank() == 2,
          "expected positions and caches of two axes");
  return rotate_pairs(x, gather(cosines, positions, 0), gather(sines, positions, 0), interleaved);
}

/// The positions of `tokens` tokens, from a single one on.
Value count_from(Value first, Value tokens) {
  return unsqueeze(iota(tokens) + as_scalar(first), {0});
}

Value define_rotary_embedding(const Call& call) {
  refuse_flags(call, {"is_packed_batching"});
  require(call.get("scale", 1.0F) == 1, "the attribute 'scale' is not supported");
  const Value given = call[0];
  const std::int64_t heads = call.integer("num_heads", 0);
  const std::int64_t turning = call.integer("rotary_embedding_dim", 0);
  const auto cache = [&](std::size_t index) {
    return turning > 0 ? narrow(call[index], 1, 0, turning / 2) : call[index];
  };
  const Value x =
      given.rank() == 4 ? given
      : heads > 0
          ? split_heads(given, heads)
          : move_axis(split_axis(input_of_rank(call, 0, 3), 2, {-1, extent(call[2], 1) * 2}), 2, 1);
  const Value positions = call[1].rank() == 2 ? call[1] : count_from(call[1], extent(x, 2));
  const Value y = rotate(x, positions, cache(2), cache(3), call.flag("interleaved"));
  return given.rank() == 4 ? y : join_heads(y);
}

void refuse_extensions_of_group_query_attention(const Call& call) {
  refuse_inputs(call, 12, {"k_scale", "v_scale"});
  refuse_inputs(call, 16, {"query_seqlens"});
  refuse_flags(call, {"qk_output"});
  for (const char* name : {"k_quant_type", "v_quant_type"}) choice(call, name, {"NONE"});
  call.ignore("kv_cache_bit_width");  // It qualifies what was refused.
}

/// In a first prompt, all sequences count on from the very first id.
Value given_positions(const Call& call, Value tokens) {
  const Value ids = input_of_rank(call, 9, 2);
  return select(equal(list_of(call.graph, {call[6]}), tokens),
                count_from(narrow(flatten(ids), 0, 0, 1), tokens), narrow(ids, 1, 0, tokens));
}

CachedAttention cached_attention_of(const Call& call) {
  const std::int64_t window =
      std::clamp<std::int64_t>(call.integer("local_window_size", -1), -1, 1 << 30);
  const float epsilon = call.get("qk_norm_epsilon", 1e-6F);
  CachedAttention op;
  // The window of a padding token may lie past the last key.
  op.scoring = {.scale = call.get("scale", 0.0F),
                .zeroes = window >= 0 ? Scoring::Zeroes::masked_rows : Scoring::Zeroes::none,
                .softcap = std::max(call.get("softcap", 0.0F), 0.0F),
                .is_causal = call.flag("causal", true),
                .window = to_int32(window)};
  op.is_interleaved = call.flag("rotary_interleaved");
  op.epsilons = {call.get("q_norm_epsilon", epsilon), call.get("k_norm_epsilon", epsilon)};
  if (call.flag("sliding_window_cache")) {
    require(window > 0 && call[3],
            "sliding_window_cache needs a positive local_window_size, and past_key");
    op.cache = CachedAttention::Cache::sliding;
  }
  return op;
}

std::vector<Value> define_group_query_attention(const Call& call) {
  using enum CachedAttention::Operand;
  refuse_extensions_of_group_query_attention(call);
  require(bool(call[3]) == bool(call[4]), "past_key and past_value must be given together");
  require(bool(call[14]) == bool(call[15]),
          "q_norm_weight and k_norm_weight must be given together");
  const std::int64_t heads = head_count(call, "num_heads");
  const std::int64_t shared = head_count(call, "kv_num_heads");
  const Value packed = call[1] ? Value() : split_heads(call[0], heads + 2 * shared);

  CachedAttention::Given given;
  given[query] = packed ? narrow(packed, 1, 0, heads) : split_heads(call[0], heads);
  given[key] = packed ? narrow(packed, 1, heads, heads + shared) : split_heads(call[1], shared);
  given[value] =
      packed ? narrow(packed, 1, heads + shared, heads + 2 * shared) : split_heads(call[2], shared);
  require(!is_float(call[5].dtype()), "seqlens_k is ", call[5].dtype(), ": expected int32");
  given[last] = flatten(call[5].dtype() == DType::int32 ? call[5] : cast(call[5], DType::int64));
  given[total] = list_of(call.graph, {call[6]});
  given[past_key] = call[3];
  given[past_value] = call[4];
  if (call.flag("do_rotary")) {
    given[cosines] = input_of_rank(call, 7, 2);
    given[sines] = input_of_rank(call, 8, 2);
    if (call[9]) given[positions] = given_positions(call, extent(given[query], 2));
  }
  given[bias] = call[10];
  const bool is_smooth = call.integer("smooth_softmax", 0) > 0;
  given[sinks] = call[11] || !is_smooth ? call[11] : filled(call.graph, 0, DType::float32, {heads});
  given[query_scale] = call[14];
  given[key_scale] = call[15];

  Values results = results_of(cached_attention_of(call).of(given));
  results[0] = join_heads(results[0]);
  return results;
}

[[maybe_unused]] const bool has_attention_operators = ir::register_operators({
    {"com.microsoft.Attention", define_attention, MaxInputs{7}},
    {"com.microsoft.GroupQueryAttention", define_group_query_attention, MaxInputs{17}},
    {"com.microsoft.MultiHeadAttention", define_multi_head_attention, MaxInputs{10}},
    {"com.microsoft.RotaryEmbedding", define_rotary_embedding, MaxInputs{4}},
});

}  // namespace
}  // namespace syclone::ops
