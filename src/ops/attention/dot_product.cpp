#include "ops/attention/dot_product.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/build.hpp"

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
    return merged(
        Attention(scoring(scale), bool(bias), bool(mask)).with(operands, attention_.extras));
  }

  [[nodiscard]] Value scores(Stage stage) const {
    const auto [q, scale] = scaled_query();
    Value x = widen(matmul(q, swap_last(shared(attention_.key))) * scale);
    if (stage >= Stage::capped && attention_.softcap > 0)
      x = apply(Fn::tanh, {x / attention_.softcap}) * attention_.softcap;
    if (stage < Stage::masked) return x;
    if (attention_.bias) x = x + split(cast(attention_.bias, x.dtype()));
    if (attention_.mask) x = hide(x, split(attention_.mask));
    x = hide(x, keys_in_range(scoring(scale), attention_.extras, q, values()));
    if (stage < Stage::normalized) return x;
    x = cast(x, attention_.softmax_type.value_or(x.dtype()));
    if (!attention_.may_hide_all) return invoke("Softmax", {x});
    // The softmax must not meet a hidden row, or its gradient would not be a number.
    const Value sees = is_any_visible(x);
    return keep_if(sees, invoke("Softmax", {keep_if(sees, x)}));
  }

  [[nodiscard]] Value unfused() const {
    Value v = values();
    if (const Value ends = attention_.extras.ends)
      v = keep_if(less(positions_along(v, -2), along(ends, 0, v.rank())), v);
    return merged(matmul(cast(scores(Stage::normalized), attention_.query.dtype()), v));
  }

  [[nodiscard]] Value merged(Value x) const { return is_split_ ? merge(x, 1, 3) : x; }

 private:
  static Value hide(Value scores, Value mask) {
    return mask ? select(mask, scores, like(scores, -infinity)) : scores;
  }

  [[nodiscard]] Scoring scoring(float scale) const {
    return {
        .scale = scale,
        .filler = -infinity,
        .zeroes = attention_.may_hide_all ? Scoring::Zeroes::masked_rows : Scoring::Zeroes::none,
        .softcap = std::max(attention_.softcap, 0.0F),
        .is_causal = attention_.is_causal,
        .window = attention_.window};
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

}  // namespace

Value DotProductAttention::scores(Stage stage) const {
  const Grouped grouped(*this);
  return cast(grouped.merged(grouped.scores(stage)), query.dtype());
}

Value DotProductAttention::result() const {
  // The kernels take the softmax in float32.
  const bool is_usual_softmax =
      !softmax_type || *softmax_type == query.dtype() || *softmax_type == wide_type(query.dtype());
  const Grouped grouped(*this);
  return is_usual_softmax ? grouped.fused() : grouped.unfused();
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
  Values parts{a * cosine - b * sine, a * sine + b * cosine};
  if (interleaved) parts = {merge(stack(parts, axis), 3, 5)};
  const Value rest = narrow(x, 3, pairs * 2, extent(x, 3));
  if (rest.shape()[3] != 0) parts.push_back(rest);
  return parts.size() == 1 ? parts.front() : join(parts, 3);
}

}  // namespace syclone::ops
