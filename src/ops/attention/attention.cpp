// The compositions that define attention and its gradient. The backward pass computes the weights
// again, so that none are kept.
#include "ops/attention/attention.hpp"

#include <limits>

#include "ops/build.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/nn/normalize.hpp"

namespace syclone::ops {
namespace {

constexpr float hidden_score = -std::numeric_limits<float>::infinity();

AttentionExtras extras_of(const Attention& op, std::span<const Value> operands) {
  std::size_t next = op.first_extra();
  const auto take = [&](bool is_there) { return is_there ? operands[next++] : Value(); };
  return {take(op.has_ends), take(op.has_starts), take(op.has_sinks)};
}

ir::Dims shape_of_scores(const Attention& op, const ir::Operands& operands) {
  ir::Dims shape = multiplied_shape(operands[0], operands[1]);
  for (std::size_t index = 3; index < op.first_extra(); ++index)
    shape = ir::broadcast_shapes(shape, operands[index].shape);
  return shape;
}

/// Whether each query sees a key, by the bias and the mask. Null if the op need not know.
Value seeing_rows(const Attention& op, std::span<const Value> operands) {
  if (op.scoring.zeroes != Scoring::Zeroes::masked_rows) return {};
  const Value bias = op.has_bias ? operands[3] : like(operands[0], 0);
  return is_any_visible(
      op.has_mask ? select(operands[op.has_bias ? 4 : 3], bias, like(bias, op.scoring.filler))
                  : bias);
}

Value where_seeing(Value sees, Value x) { return sees ? keep_if(sees, x) : x; }

/// The softmax of the scores, in the type of the bias if there is one. Where `sees` is false the
/// bias and the filler are zero, so that those rows stay finite until the caller zeroes them.
Value weigh(const Attention& op, std::span<const Value> operands, Value sees) {
  Value scores =
      ir::make<MatMul>({operands[0], operands[1]}, EpilogueSpec{.scale = op.scoring.scale});
  if (const float cap = op.scoring.softcap; cap != 0)
    scores = apply(Fn::tanh, {scores / cap}) * cap;
  const auto add_bias = [&] {
    scores = cast(scores, operands[3].dtype()) + where_seeing(sees, operands[3]);
  };
  if (op.has_bias && !op.scoring.fills_first) add_bias();
  if (op.has_mask) {
    const Value filler = like(scores, op.scoring.filler);
    scores = select(operands[op.has_bias ? 4 : 3], scores, where_seeing(sees, filler));
  }
  if (op.has_bias && op.scoring.fills_first) add_bias();

  const Value weights = softmax_with_sinks(scores, extras_of(op, operands).sinks);
  return op.scoring.zeroes == Scoring::Zeroes::nan_rows ? keep_if(equal(weights, weights), weights)
                                                        : weights;
}

/// The same attention, with a bias or a mask in the place of its ranges.
Value without_ranges(const Attention& op, std::span<const Value> operands) {
  const AttentionExtras extras = extras_of(op, operands);
  const std::int64_t rank =
      std::ranges::max(operands.first(op.first_extra()), {}, &Value::rank).rank();
  const Value q = raise_rank(operands[0], rank);
  Value k = raise_rank(operands[1], rank);
  Value v = raise_rank(operands[2], rank);
  const Value seen = keys_in_range(op.scoring, extras, q, v);
  if (extras.ends) {  // Zero times NaN is not zero.
    const Value ends = along(cast(extras.ends, DType::int64), 0, rank);
    k = keep_if(less(positions_along(k, rank - 1), ends), k);
    v = keep_if(less(positions_along(v, rank - 2), ends), v);
  }
  Attention plain(op.scoring, op.has_bias || op.has_mask, op.has_mask || !op.has_bias);
  plain.scoring.is_causal = false;
  plain.scoring.window = -1;
  Values given{q, k, v};
  if (plain.has_bias) {
    const Value bias = op.has_bias ? operands[3] : like(q, 0);
    given.push_back(select(seen, bias, like(bias, hidden_score)));
    // A filler must not replace minus infinity.
    if (op.has_mask)
      given.push_back(
          either(cast(operands[op.first_extra() - 1], DType::boolean), equal(seen, like(seen, 0))));
  } else {
    plain.scoring.filler = hidden_score;
    given.push_back(seen);
  }
  return plain.with(given, {.sinks = extras.sinks});
}

}  // namespace

Value keys_in_range(const Scoring& scoring, const AttentionExtras& extras, Value q, Value v) {
  const auto per_sequence = [&](Value x) { return along(cast(x, DType::int64), 0, q.rank()); };
  const Value keys = iota(extent(v, -2));
  Value places = unsqueeze(iota(extent(q, -2)), {1});
  if (extras.starts) places = places + per_sequence(extras.starts);
  Value seen;
  const auto restrict_to = [&](Value range) { seen = seen ? both(seen, range) : range; };
  if (extras.ends) restrict_to(less(keys, per_sequence(extras.ends)));
  if (scoring.is_causal) restrict_to(less_equal(keys, places));
  if (scoring.window >= 0) restrict_to(less(places - scoring.window, keys));
  return seen;
}

Value softmax_with_sinks(Value scores, Value sinks) {
  const auto softmax = [](Value x) {
    return ir::make<Normalize>({x}, Normalize::Kind::softmax, 0);
  };
  if (!sinks) return softmax(scores);
  const std::int64_t rank = scores.rank();
  const Value heads =
      reshape_to(cast(sinks, scores.dtype()), {shape_of(scores, 1, rank - 2), 1, 1});
  const Value column = expand(heads, list_of(scores.graph(), {shape_of(scores, 0, rank - 1), 1}));
  return narrow(softmax(join({scores, column}, rank - 1)), -1, 0, extent(scores, -1));
}

Value Attention::with(Values operands, const AttentionExtras& extras) const {
  Attention op = *this;
  const auto add = [&](Value extra) {
    if (extra) operands.push_back(extra);
    return static_cast<bool>(extra);
  };
  op.has_ends = add(extras.ends);
  op.has_starts = add(extras.starts);
  op.has_sinks = add(extras.sinks);
  return ir::make<Attention>(operands, op);
}

Value Attention::padded(ir::Padding& padding) const {
  const Value result = padding.as_it_is();
  const auto varies = [&](const ir::Dim& size) { return padding.varies(size); };
  if (has_ends || std::ranges::any_of(result.shape(), varies) ||
      varies(result.input(0).shape().back()))
    return {};
  Values operands = result.inputs();
  AttentionExtras extras = extras_of(*this, operands);
  operands.resize(first_extra());
  const ir::Dim keys = operands[2].shape().end()[-2];
  padding.assume_equal(operands[1].shape().back(), keys);
  for (const Value x : std::span(operands).subspan(3)) {
    if (x.rank() > 0) padding.assume_aligned({x.shape().back()}, {keys});
  }
  extras.ends = padding.actual({keys});
  return with(operands, extras);
}

Value is_any_visible(Value scores) {
  const Value top = reduce(Fn::maximum, scores.rank() == 0 ? unsqueeze(scores, {0}) : scores, {-1});
  return apply(Fn::not_equal, {top, like(top, -std::numeric_limits<double>::infinity())});
}

ir::Type Attention::infer(const ir::Operands& operands) const {
  return {operands[2].dtype,
          multiplied_shape({operands[2].dtype, shape_of_scores(*this, operands)}, operands[2])};
}

Value Attention::expand(std::span<const Value> operands) const {
  if (has_ranges()) return without_ranges(*this, operands);
  const Value sees = seeing_rows(*this, operands);
  return where_seeing(sees,
                      matmul(cast(weigh(*this, operands, sees), operands[2].dtype()), operands[2]));
}

Values Attention::gradients(const Pullback& p) const {
  const bool wants_bias = has_bias && p.wanted[3];
  if ((has_ranges() ? wants_bias || has_mask : has_starts) || has_sinks || scoring.softcap != 0)
    return Op::gradients(p);
  Values operands = p.result.inputs();
  operands.insert(operands.end(), {p.result, p.seed()});
  const auto is_shared = [](Value x) { return x.rank() > 4 && x.shape().end()[-3] == 1; };
  Values found = results_of(ir::make<AttentionGradient>(
      operands, *this, wants_bias, is_shared(operands[1]) && is_shared(operands[2])));
  found[1] = swap_last(found[1]);
  found.resize(wants_bias ? 4 : 3);
  for (std::size_t index = 0; index < found.size(); ++index)
    found[index] = sum_like(cast(found[index], operands[index].dtype()), operands[index]);
  return found;
}

ir::Type AttentionGradient::infer(const ir::Operands& operands) const {
  const ir::Type& seed = operands[operands.size() - 1];
  const auto matrices = [&](const ir::Dim& rows, const ir::Dim& columns) {
    ir::Dims shape = seed.shape;
    shape.end()[-2] = rows;
    shape.back() = columns;
    return ir::Type{seed.dtype, shape};
  };
  const ir::Dim& queries = seed.shape.end()[-2];
  const ir::Dim& keys = operands[2].shape.end()[-2];
  const ir::Dim& depth = operands[0].shape.back();
  ir::Type type{.dtype = seed.dtype,
                .items = {matrices(queries, depth), matrices(keys, depth),
                          matrices(keys, seed.shape.back()), matrices(queries, keys)}};
  if (sums_heads) type.items[1].shape.end()[-3] = type.items[2].shape.end()[-3] = 1;
  return type;
}

Value AttentionGradient::expand(std::span<const Value> operands) const {
  const Value seed = operands.back();
  if (forward.has_ranges()) {
    const Value plain = without_ranges(forward, operands);
    Values given = plain.inputs();
    given.insert(given.end(), operands.end() - 2, operands.end());
    return ir::make<AttentionGradient>(given, *plain.as<Attention>(), gives_scores, sums_heads);
  }
  const Value sees = seeing_rows(forward, operands);
  const Value weights = cast(where_seeing(sees, weigh(forward, operands, sees)), seed.dtype());
  const Value of_weights = matmul(seed, swap_last(operands[2]));
  const Value whole = ops::expand(weights, shape_of(of_weights));
  Value of_scores =
      softmax_gradient(whole.shape() == weights.shape() ? weights : whole, of_weights);
  const Value of_bias = of_scores;
  if (forward.has_mask) of_scores = keep_if(operands[forward.first_extra() - 1], of_scores);
  const auto scaled = [&](Value a, Value b) {
    return ir::make<MatMul>({a, b}, EpilogueSpec{.scale = forward.scoring.scale});
  };
  // A bias or a mask may have given the scores more rows than q has.
  const Value q = ops::expand(operands[0], list_of(seed.graph(), {extent(seed, -2), 1}));
  const auto summed = [&](Value x) { return sums_heads ? reduce(Fn::add, x, {-3}) : x; };
  return ir::make<ir::Tuple>(
      {scaled(of_scores, swap_last(operands[1])),
       summed(scaled(swap_last(of_scores), q.shape() == operands[0].shape() ? operands[0] : q)),
       summed(matmul(swap_last(weights), seed)),
       forward.scoring.fills_first ? of_bias : of_scores});
}

}  // namespace syclone::ops
