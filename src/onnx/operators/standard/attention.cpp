// Scaled dot-product attention, and the standard's Attention and RotaryEmbedding.
#include "onnx/operators/standard/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/build.hpp"
#include "ops/elementwise/expect.hpp"
#include "ops/nn/attention.hpp"

namespace syclone::ops {
namespace {

using Stage = DotProductAttention::Stage;

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The operands of one attention with batch axes that broadcast: where heads share keys, the axis
/// of heads is split into those of the keys and their runs.
class Grouped {
 public:
  explicit Grouped(const DotProductAttention& attention)
      : attention_(attention), is_split_(attention.query.shape()[1] != attention.key.shape()[1]) {
    const ir::Dims& q = attention.query.shape();
    const ir::Dims& k = attention.key.shape();
    const ir::Dims& v = attention.value.shape();
    const bool divides = !q[1].is_constant() || !k[1].is_constant() ||
                         (k[1] != 0 && q[1].value() % k[1].value() == 0);
    require(divides && !differ(q[0], k[0]) && !differ(q[3], k[3]) && !differ(k[0], v[0]) &&
                !differ(k[1], v[1]) && !differ(k[2], v[2]),
            "the queries ", q, ", keys ", k, " and values ", v,
            " do not fit each other as [batch, head, token, size]");
    const ir::Dims scores{q[0], q[1], q[2], k[2]};
    for (const Value x : {attention.bias, attention.mask}) {
      if (!x) continue;
      const auto fits = [](const ir::Dim& own, const ir::Dim& whole) {
        return !differ(own, 1) || !differ(own, whole);
      };
      require(
          x.rank() <= 4 && std::equal(x.shape().rbegin(), x.shape().rend(), scores.rbegin(), fits),
          "a mask or bias of the shape ", x.shape(), " does not fit the scores, ", scores);
    }
  }

  [[nodiscard]] Value fused() const {
    const auto [q, scale] = scaled_query();
    Values operands{q, swap_last(shared(attention_.key)), values()};
    // One operand for both lets a kernel skip the blocks that are hidden.
    const Value bias = attention_.bias ? hide(widen(attention_.bias), attention_.mask) : Value();
    const Value mask = bias ? Value() : attention_.mask;
    if (bias || mask) operands.push_back(split(bias ? bias : mask));
    const Scoring scoring{
        .scale = scale,
        .filler = -infinity,
        .zeroes = attention_.may_hide_all ? Scoring::Zeroes::masked_rows : Scoring::Zeroes::none};
    return merged(ir::make<Attention>(operands, scoring, bool(bias), bool(mask)));
  }

  [[nodiscard]] Value scores(Stage stage) const {
    const auto [q, scale] = scaled_query();
    Value x = widen(matmul(q, swap_last(shared(attention_.key))) * scale);
    if (stage >= Stage::capped && attention_.softcap > 0)
      x = apply(Fn::tanh, {x / attention_.softcap}) * attention_.softcap;
    if (stage < Stage::masked) return x;
    if (attention_.bias) x = x + split(cast(attention_.bias, x.dtype()));
    if (attention_.mask) x = hide(x, split(attention_.mask));
    if (stage < Stage::normalized) return x;
    x = cast(x, attention_.softmax_type.value_or(x.dtype()));
    if (!attention_.may_hide_all) return invoke("Softmax", {x});
    // The softmax must not meet a hidden row, or its gradient would not be a number.
    const Value sees = is_any_visible(x);
    return keep_if(sees, invoke("Softmax", {keep_if(sees, x)}));
  }

  [[nodiscard]] Value unfused() const {
    return merged(matmul(cast(scores(Stage::normalized), attention_.query.dtype()), values()));
  }

  [[nodiscard]] Value merged(Value x) const { return is_split_ ? merge(x, 1, 3) : x; }

 private:
  static Value hide(Value scores, Value mask) {
    return mask ? select(mask, scores, like(scores, -infinity)) : scores;
  }

  /// For what has the query's heads, or one for all.
  [[nodiscard]] Value split(Value x) const {
    if (!is_split_) return x;
    x = raise_rank(x, 4);
    if (x.shape()[1] == 1) return unsqueeze(x, {2});
    const Value groups = minimum(extent(attention_.key, 1), extent(x, 1));
    return split_axis(x, 1, {groups, extent(x, 1) / groups});
  }

  [[nodiscard]] Value shared(Value x) const { return is_split_ ? unsqueeze(x, {2}) : x; }
  [[nodiscard]] Value values() const {
    return shared(cast(attention_.value, attention_.query.dtype()));
  }

  /// The queries, and the factor that their products still lack.
  [[nodiscard]] std::pair<Value, float> scaled_query() const {
    const Value q = split(attention_.query);
    const ir::Dim& size = q.shape().back();
    const bool is_double = q.dtype() == DType::float64;  // Its products take no factor.
    if (attention_.scale && is_double) return {q * *attention_.scale, 1};
    if (attention_.scale) return {q, *attention_.scale};
    if (size.is_constant() && !is_double)
      return {q, static_cast<float>(1 / std::sqrt(std::max<std::int64_t>(size.value(), 1)))};
    const Value root = apply(Fn::sqrt, {cast(as_scalar(extent(q, -1)), wide_type(q.dtype()))});
    return {cast(widen(q) / root, q.dtype()), 1};
  }

  const DotProductAttention& attention_;
  bool is_split_;
};

/// `nonpad_kv_seqlen`, shaped to broadcast against the keys and the scores.
Value filled_lengths(Value given, Value key) {
  require(given.rank() == 1 && !differ(given.shape()[0], key.shape()[0]),
          "nonpad_kv_seqlen has the shape ", given.shape(), ": expected [", key.shape()[0], "]");
  const Value beyond = extent(key, 2) + 1;
  // Gathering checks the range.
  return along(gather(iota(beyond), select(less(given, like(given, 0)), beyond, given), 0), 0, 4);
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

  const auto restrict_to = [&](Value seen) {
    attention.mask = attention.mask ? both(attention.mask, seen) : seen;
  };
  if (call[3])
    (call[3].dtype() == DType::boolean ? attention.mask : attention.bias) = read_mask(call, keys);
  const Value places = iota(extent(keys, 2));
  const Value lengths = call[6] ? filled_lengths(call[6], keys) : Value();
  if (call.flag("is_causal")) {
    const Value queries = extent(attention.query, 2);
    const Value rows = unsqueeze(iota(queries), {1});
    restrict_to(less_equal(places, lengths   ? rows + (lengths - queries)
                                   : call[4] ? rows + extent(call[4], 2)
                                             : rows));
  } else if (lengths) {
    restrict_to(less(places, lengths));
  }

  const std::int64_t mode = call.integer("qk_matmul_output_mode", 0);
  require(0 <= mode && mode <= 3, "qk_matmul_output_mode is ", mode, ": expected 0 to 3");
  const Value scores = call.output_count > 3 ? attention.scores(static_cast<Stage>(mode)) : Value();
  if (lengths) {  // The rest of a cache may hold anything, and zero times NaN is not zero.
    const Value is_filled = less(positions_along(keys, 2), lengths);
    attention.key = keep_if(is_filled, keys);
    attention.value = keep_if(is_filled, values);
  }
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

Value DotProductAttention::scores(Stage stage) const {
  const Grouped grouped(*this);
  return cast(grouped.merged(grouped.scores(stage)), query.dtype());
}

Value DotProductAttention::result() const {
  // The kernels have no cap, and take the softmax in float32.
  const bool is_usual_softmax =
      !softmax_type || *softmax_type == query.dtype() || *softmax_type == wide_type(query.dtype());
  const Grouped grouped(*this);
  return softcap > 0 || !is_usual_softmax ? grouped.unfused() : grouped.fused();
}

std::int64_t head_count(const Call& call, const std::string& name) {
  const auto count = call.get<std::int64_t>(name);
  require(0 < count && count <= max_elements, name, " is ", count, ": expected a positive number");
  return count;
}

Value split_heads(Value x, std::int64_t heads) {
  require(x.rank() == 3, "expected the axes batch, token and hidden, but got the shape ",
          x.shape());
  const ir::Dim& hidden = x.shape()[2];
  require(!hidden.is_constant() || hidden.value() % heads == 0, "cannot split ", hidden,
          " elements into ", heads, " heads");
  return move_axis(split_axis(x, 2, {heads, extent(x, 2) / static_cast<double>(heads)}), 2, 1);
}

Value join_heads(Value x) { return merge(move_axis(x, 1, 2), 2, 4); }

Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved) {
  const Value pairs = extent(cosines, 2);
  const Value cosine = unsqueeze(cosines, {1});
  const Value sine = unsqueeze(sines, {1});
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

}  // namespace syclone::ops
