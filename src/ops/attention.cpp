// The attention operators of the com.microsoft domain. The standard's own have function bodies.
#include <algorithm>
#include <limits>
#include <utility>

#include "ops/build.hpp"

namespace syclone::ops {
namespace {

constexpr double lowest_float = std::numeric_limits<float>::lowest();

std::int64_t count_attribute(const Call& call, const std::string& name) {
  const auto count = call.get<std::int64_t>(name);
  require(0 < count && count <= max_elements, name, " is ", count, ": expected a positive number");
  return count;
}

/// From [batch, token, head * size] to [batch, head, token, size].
Value split_heads(Value x, std::int64_t heads) {
  require(x.rank() == 3, "expected the axes batch, token and hidden, but got the shape ",
          x.shape());
  return move_axis(split_axis(x, 2, {heads, extent(x, 2) / static_cast<double>(heads)}), 2, 1);
}

Value join_heads(Value x) { return merge(move_axis(x, 1, 2), 2, 4); }

/// A product in which each head of `shared` serves a run of the heads of `x`.
Value multiply_grouped(Value x, Value shared) {
  if (x.shape()[1] == shared.shape()[1]) return matmul(x, shared);
  const Value rows =
      merge(split_axis(x, 1, {extent(shared, 1), extent(x, 1) / extent(shared, 1)}), 2, 4);
  return reshape_to(matmul(rows, shared), {shape_of(x, 0, 3), extent(shared, 3)});
}

/// In float32 or wider, so that masks fit.
Value scores_of(const Call& call, Value query, Value key) {
  const Value products = widen(multiply_grouped(query, move_axis(key, 2, 3)));
  const float scale = call.get("scale", 0.0F);
  return scale != 0
             ? products * scale
             : products / apply(Fn::sqrt, {cast(as_scalar(extent(query, 3)), products.dtype())});
}

Value attend(Value scores, Value value) {
  return join_heads(multiply_grouped(cast(invoke("Softmax", {scores}), value.dtype()), value));
}

/// Applies a mask of lengths [batch], or of flags [batch, key] or [batch, query, key], an added
/// bias, and the causal mask if the call asks for it.
Value mask_scores(const Call& call, Value scores, Value mask, Value bias) {
  const float filter = call.get("mask_filter_value", -10000.0F);
  const Value keys = positions_along(scores, 3);
  if (mask) {
    require(1 <= mask.rank() && mask.rank() <= 3, "a mask of the shape ", mask.shape(),
            " is not supported");
    const Value is_kept =
        mask.rank() == 1
            ? less(keys, along(reshape_to(cast(mask, DType::int64), {extent(scores, 0)}), 0, 4))
            : less(like(mask, 0), unsqueeze(mask, mask.rank() == 2 ? Axes{1, 2} : Axes{1}));
    scores = scores + select(is_kept, like(scores, 0), like(scores, filter));
  }
  if (bias) scores = scores + widen(bias);
  if (!call.flag("unidirectional")) return scores;
  return select(
      less_equal(keys, positions_along(scores, 2) + (extent(scores, 3) - extent(scores, 2))),
      scores, like(scores, lowest_float));
}

/// Rotates pairs of each head's first elements by the angles of `positions`, [batch or 1, token].
Value rotate(Value x, Value positions, Value cosines, Value sines, bool interleaved) {
  require(positions.rank() == 2 && cosines.rank() == 2,
          "expected positions and caches of two axes");
  const Value pairs = extent(cosines, 1);
  const Value cosine = unsqueeze(gather(cosines, positions, 0), {1});
  const Value sine = unsqueeze(gather(sines, positions, 0), {1});
  const std::int64_t axis = interleaved ? 4 : 3;
  const Value turning = narrow(x, 3, 0, pairs * 2);
  const Value halves =
      interleaved ? split_axis(turning, 3, {pairs, 2}) : split_axis(turning, 3, {2, pairs});
  const Value a = pick(halves, axis, 0);
  const Value b = pick(halves, axis, 1);
  return join({merge(stack({a * cosine - b * sine, a * sine + b * cosine}, axis), 3, 5),
               narrow(x, 3, pairs * 2, extent(x, 3))},
              3);
}

Value define_rotary_embedding(const Call& call) {
  require(call.get("scale", 1.0F) == 1 && !call.flag("is_packed_batching"),
          "scale and packed batches are not supported");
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
  const Value positions =
      call[1].rank() == 2 ? call[1] : unsqueeze(iota(extent(x, 2)) + as_scalar(call[1]), {0});
  const Value y = rotate(x, positions, cache(2), cache(3), call.flag("interleaved"));
  return given.rank() == 4 ? y : join_heads(y);
}

std::vector<Value> define_attention(const Call& call) {
  require(!call.flag("do_rotary") && !call.flag("past_present_share_buffer"),
          "rotary embedding and a shared cache are not supported");
  const std::int64_t heads = count_attribute(call, "num_heads");
  const Value weights = input_of_rank(call, 1, 2);
  const Shape sizes = call.get("qkv_hidden_sizes", Shape(3, weights.shape()[1].value() / 3));
  require(sizes.size() == 3, "qkv_hidden_sizes is ", sizes, ": expected three numbers");
  const Value projected = call[2] ? matmul(call[0], weights) + call[2] : matmul(call[0], weights);
  std::vector<Value> parts;
  for (Value start = call.graph.integers({0}); const std::int64_t size : sizes) {
    const Value end = start + call.graph.integers({size});
    const Value part = split_heads(narrow(projected, -1, std::exchange(start, end), end), heads);
    parts.push_back(call[4] && !parts.empty()
                        ? join({pick(call[4], 0, std::ssize(parts) - 1), part}, 2)
                        : part);
  }
  const Value y =
      attend(mask_scores(call, scores_of(call, parts[0], parts[1]), call[3], call[5]), parts[2]);
  return {y, call.output_count > 1 ? stack({parts[1], parts[2]}, 0) : Value()};
}

std::vector<Value> define_multi_head_attention(const Call& call) {
  require(!call[8] && !call[9], "a shared cache is not supported");
  const std::int64_t heads = count_attribute(call, "num_heads");
  std::vector<Value> parts;
  Value start = call.graph.integers({0});
  for (std::size_t index = 0; index < 3; ++index) {
    const Value given = call[index];
    if (index > 0 && given.rank() == 4) {
      parts.push_back(given);
      continue;
    }
    const Value end = start + extent(given, -1);
    const Value part = split_heads(call[3] ? given + narrow(call[3], 0, start, end) : given, heads);
    parts.push_back(index > 0 && call[5 + index] ? join({call[5 + index], part}, 2) : part);
    start = end;
  }
  return {
      attend(mask_scores(call, scores_of(call, parts[0], parts[1]), call[4], call[5]), parts[2]),
      parts[1], parts[2]};
}

/// Each sequence's new keys and values go behind its own past, in a cache that may have room.
std::vector<Value> define_group_query_attention(const Call& call) {
  require(call.inputs.size() <= 11 || std::none_of(call.inputs.begin() + 11, call.inputs.end(),
                                                   [](Value input) { return bool(input); }),
          "head sinks and quantised caches are not supported");
  require(call.integer("smooth_softmax", 0) <= 0 && !call.flag("qk_output"),
          "smooth softmax and the output of scores are not supported");
  const std::int64_t heads = count_attribute(call, "num_heads");
  const std::int64_t shared = count_attribute(call, "kv_num_heads");
  const Value packed = call[1] ? Value() : split_heads(call[0], heads + 2 * shared);
  Value query = packed ? narrow(packed, 1, 0, heads) : split_heads(call[0], heads);
  Value key = packed ? narrow(packed, 1, heads, heads + shared) : split_heads(call[1], shared);
  const Value value =
      packed ? narrow(packed, 1, heads + shared, heads + 2 * shared) : split_heads(call[2], shared);

  const Value tokens = extent(query, 2);
  const Value lengths = along(cast(flatten(call[5]), DType::int64) + 1, 0, 4);
  const Value places = maximum(lengths - tokens, like(tokens, 0)) + positions_along(query, 2);
  if (call.flag("do_rotary")) {
    const Value positions = call[9] ? call[9] : squeeze(places, {1, 3});
    for (Value* x : {&query, &key})
      *x = rotate(*x, positions, call[7], call[8], call.flag("rotary_interleaved"));
  }
  call.ignore("rotary_interleaved");
  const auto append = [&](Value past, Value fresh) {
    if (!past) return fresh;
    const Value room = pad_axis(
        past, 2, 0, maximum(list_of(call.graph, {call[6]}) - extent(past, 2), like(tokens, 0)));
    return invoke("ScatterElements", {room, expand(places, shape_of(fresh)), fresh},
                  {{"axis", std::int64_t{2}}});
  };
  const Value keys = append(call[3], key);
  const Value values = append(call[4], value);

  Value scores = scores_of(call, query, keys);
  if (const float cap = call.get("softcap", 0.0F); cap > 0)
    scores = apply(Fn::tanh, {scores / cap}) * cap;
  if (call[10])
    scores = scores + pad_axis(widen(call[10]), 3, 0, extent(keys, 2) - extent(call[10], 3));
  const Value age = places - positions_along(scores, 3);
  Value is_seen = less_equal(like(age, 0), age);
  if (const std::int64_t window = call.integer("local_window_size", -1); window > 0)
    is_seen = both(is_seen, less(age, call.graph.integers({window})));
  return {attend(select(is_seen, scores, like(scores, lowest_float)), values), keys, values};
}

[[maybe_unused]] const bool registered = ir::register_operators({
    {"com.microsoft.Attention", define_attention},
    {"com.microsoft.GroupQueryAttention", define_group_query_attention},
    {"com.microsoft.MultiHeadAttention", define_multi_head_attention},
    {"com.microsoft.RotaryEmbedding", define_rotary_embedding},
});

}  // namespace
}  // namespace syclone::ops
