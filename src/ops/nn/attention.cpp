// The compositions that define attention and its gradient. The backward pass computes the weights
// again, so that none are kept.
#include "ops/nn/attention.hpp"

#include <limits>

#include "ops/build.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/nn/normalize.hpp"

namespace syclone::ops {
namespace {

ir::Dims shape_of_scores(const ir::Operands& operands) {
  ir::Dims shape = multiplied_shape(operands[0], operands[1]);
  for (std::size_t index = 3; index < operands.size(); ++index)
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
  const auto add_bias = [&] {
    scores = cast(scores, operands[3].dtype()) + where_seeing(sees, operands[3]);
  };
  if (op.has_bias && !op.scoring.fills_first) add_bias();
  if (op.has_mask) {
    const Value filler = like(scores, op.scoring.filler);
    scores = select(operands[op.has_bias ? 4 : 3], scores, where_seeing(sees, filler));
  }
  if (op.has_bias && op.scoring.fills_first) add_bias();

  const Value weights = ir::make<Normalize>({scores}, Normalize::Kind::softmax, 0);
  return op.scoring.zeroes == Scoring::Zeroes::nan_rows ? keep_if(equal(weights, weights), weights)
                                                        : weights;
}

}  // namespace

Value is_any_visible(Value scores) {
  const Value top = reduce(Fn::maximum, scores.rank() == 0 ? unsqueeze(scores, {0}) : scores, {-1});
  return apply(Fn::not_equal, {top, like(top, -std::numeric_limits<double>::infinity())});
}

ir::Type Attention::infer(const ir::Operands& operands) const {
  return {operands[2].dtype,
          multiplied_shape({operands[2].dtype, shape_of_scores(operands)}, operands[2])};
}

Value Attention::expand(std::span<const Value> operands) const {
  const Value sees = seeing_rows(*this, operands);
  return where_seeing(sees,
                      matmul(cast(weigh(*this, operands, sees), operands[2].dtype()), operands[2]));
}

Values Attention::gradients(const Pullback& p) const {
  Values operands = p.result.inputs();
  operands.push_back(p.seed());
  const bool wants_bias = has_bias && p.wanted[3];
  Values found = results_of(ir::make<AttentionGradient>(operands, *this, wants_bias));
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
  return {.dtype = seed.dtype,
          .items = {matrices(queries, depth), matrices(keys, depth),
                    matrices(keys, seed.shape.back()), matrices(queries, keys)}};
}

Value AttentionGradient::expand(std::span<const Value> operands) const {
  const Value seed = operands.back();
  const Value sees = seeing_rows(forward, operands);
  const Value weights = cast(where_seeing(sees, weigh(forward, operands, sees)), seed.dtype());
  const Value of_weights = matmul(seed, swap_last(operands[2]));
  const Value whole = ops::expand(weights, shape_of(of_weights));
  Value of_scores =
      softmax_gradient(whole.shape() == weights.shape() ? weights : whole, of_weights);
  const Value of_bias = of_scores;
  if (forward.has_mask) of_scores = keep_if(operands.end()[-2], of_scores);
  const auto scaled = [&](Value a, Value b) {
    return ir::make<MatMul>({a, b}, EpilogueSpec{.scale = forward.scoring.scale});
  };
  // A bias or a mask may have given the scores more rows than q has.
  const Value q = ops::expand(operands[0], list_of(seed.graph(), {extent(seed, -2), 1}));
  return ir::make<ir::Tuple>(
      {scaled(of_scores, swap_last(operands[1])),
       scaled(swap_last(of_scores), q.shape() == operands[0].shape() ? operands[0] : q),
       matmul(swap_last(weights), seed), forward.scoring.fills_first ? of_bias : of_scores});
}

}  // namespace syclone::ops
