// The standard's Attention and RotaryEmbedding.
#include "ops/attention/dot_product.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/attention/attention.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/expect.hpp"

namespace syclone::ops {
namespace {

using Stage = DotProductAttention::Stage;

constexpr float infinity = std::numeric_limits<float>::infinity();

/// `nonpad_kv_seqlen`, which a run checks.
Value filled_lengths(Value given, Value key) {
  require(given.rank() == 1 && !differ(given.shape()[0], key.shape()[0]),
          "nonpad_kv_seqlen has the shape ", given.shape(), ": expected [", key.shape()[0], "]");
  const Value beyond = extent(key, 2) + 1;
  // Gathering checks the range.
  return gather(iota(beyond), select(less(given, like(given, 0)), beyond, given), 0);
}

/// From opset 24 on, the keys past the end of a mask are hidden.
Value read_mask(const Call& call, Value key) {
  const bool is_boolean = call[3].dtype() == DType::boolean;
  const Value mask = is_boolean ? call[3] : cast(call[3], wide_type(key.dtype()));
  if (call.opset < 24 || mask.rank() == 0 || mask.shape().back() == key.shape()[2]) return mask;
  const Value missing = extent(key, 2) - extent(mask, -1);
  return pad_axis(mask, -1, 0, maximum(missing, like(missing, 0)), is_boolean ? 0 : -infinity);
}

/// libonnx's function body of this operator predates the correction in onnx/onnx#8068.
std::vector<Value> define_attention(const Call& call) {
  require(bool(call[4]) == bool(call[5]), "past_key and past_value must be given together");
  require(!call[4] || !call[6], "nonpad_kv_seqlen cannot be given with past_key and past_value");
  const bool is_flat = call[0].rank() == 3;
  const auto by_heads = [&](std::size_t index, const char* count) {
    if (call[index].rank() == 3) return split_heads(call[index], head_count(call, count));
    const Value x = input_of_rank(call, index, 4);
    require(!call.has(count) || !differ(x.shape()[1], call.integer(count, 0)), count, " is ",
            call.integer(count, 0), ", but input ", index, " has the shape ", x.shape());
    return x;
  };
  const auto after_past = [&](std::size_t index) {
    const Value fresh = by_heads(index, "kv_num_heads");
    return call[index + 3] ? join({input_of_rank(call, index + 3, 4), fresh}, 2) : fresh;
  };
  const Value keys = after_past(1);
  const Value values = after_past(2);
  DotProductAttention attention{.query = by_heads(0, "q_num_heads"),
                                .key = keys,
                                .value = values,
                                .softcap = call.get("softcap", 0.0F),
                                .may_hide_all = call[3] || call[6]};
  if (call.has("scale")) attention.scale = call.get<float>("scale");
  if (call.has("softmax_precision")) {
    attention.softmax_type = type_attribute(call, "softmax_precision", keys.dtype());
    require(is_float(*attention.softmax_type), "softmax_precision is ", *attention.softmax_type,
            ": expected a float type");
  }

  if (call[3])
    (call[3].dtype() == DType::boolean ? attention.mask : attention.bias) = read_mask(call, keys);
  const Value lengths = call[6] ? filled_lengths(call[6], keys) : Value();
  attention.is_causal = call.flag("is_causal");
  attention.extras.ends = lengths;
  if (attention.is_causal && (lengths || call[4]))
    attention.extras.starts = lengths ? lengths - extent(attention.query, 2) : extent(call[4], 2);
  const std::int64_t mode = call.integer("qk_matmul_output_mode", 0);
  require(0 <= mode && mode <= 3, "qk_matmul_output_mode is ", mode, ": expected 0 to 3");
  const Value scores = call.output_count > 3 ? attention.scores(static_cast<Stage>(mode)) : Value();
  const Value y = attention.result();
  return {is_flat ? join_heads(y) : y, keys, values, scores};
}

Value define_rotary_embedding(const Call& call) {
  const bool is_flat = call[0].rank() == 3;
  const Value x =
      is_flat ? split_heads(call[0], head_count(call, "num_heads")) : input_of_rank(call, 0, 4);
  const std::int64_t rotated = call.integer("rotary_embedding_dim", 0);
  const Value size = rotated > 0 ? call.graph.integers({rotated}) : extent(x, 3);
  require(rotated >= 0 && std::fmod(size.scalar().value_or(0), 2) == 0,
          "rotary_embedding_dim, or else the size of a head, must be even");
  const auto angles = [&](std::size_t index) {
    const Value table = call[3]
                            ? gather(input_of_rank(call, index, 2), input_of_rank(call, 3, 2), 0)
                            : input_of_rank(call, index, 3);
    return expect(narrow(table, 2, 0, size / 2), less_equal(size / 2, extent(table, 2)),
                  "a cache needs an angle for each rotated pair");
  };
  const Value y = rotate_pairs(x, angles(1), angles(2), call.flag("interleaved"));
  return is_flat ? join_heads(y) : y;
}

[[maybe_unused]] const bool has_attention_operators = ir::register_operators({
    {"Attention", define_attention},
    {"RotaryEmbedding", define_rotary_embedding},
});

}  // namespace

}  // namespace syclone::ops
