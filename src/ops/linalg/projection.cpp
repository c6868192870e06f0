#include "ops/linalg/projection.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/rms_norm.hpp"

namespace syclone::ops {

Value Projection::of(const Parts& parts) const {
  Projection op = *this;
  Values operands{parts.x};
  operands.insert(operands.end(), parts.weights.begin(), parts.weights.end());
  const auto add = [&](Value operand) {
    if (operand) operands.push_back(operand);
    return static_cast<bool>(operand);
  };
  op.has_norm = add(parts.norm_scale);
  op.has_bias = add(parts.bias);
  op.has_residual = add(parts.residual);
  op.has_choices = add(parts.choices);
  return ir::make<Projection>(operands, op);
}

Projection::Parts Projection::parts_in(std::span<const Value> operands) const {
  const auto take = [&](bool is_there, std::size_t at) {
    return is_there ? operands[at] : Value();
  };
  const auto weights = operands.subspan(1, norm_scale_at() - 1);
  return {operands[0],
          {weights.begin(), weights.end()},
          take(has_norm, norm_scale_at()),
          take(has_bias, bias_at()),
          take(has_residual, residual_at()),
          take(has_choices, choices_at())};
}

ir::Type Projection::infer(const ir::Operands& operands) const {
  const ir::Type& x = operands[0];
  require(x.rank() > 0 && !differ(x.shape.back(), depth), "K is ", depth,
          ", but the input's shape is ", x.shape);
  if (format) format->check(operands, 1, depth);
  const ir::Dim& rows = operands[1].shape[0];
  require(!has_bias || !differ(operands[bias_at()].shape[0], rows), "expected a bias of ", rows,
          " elements");
  ir::Type type{dtype, x.shape};
  type.shape.back() = floor_div(rows, experts * (is_gated() ? 2 : 1));
  return type;
}

Value Projection::expand(std::span<const Value> operands) const {
  const Parts parts = parts_in(operands);
  const Value x =
      has_norm ? ir::make<RmsNorm>({parts.x, parts.norm_scale}, epsilon, dtype) : parts.x;
  const Value weights = format ? cast(narrow(format->dequantize(parts.weights), 1, 0, depth), dtype)
                               : parts.weights[0];
  const auto chosen = [&](Value all) {
    return gather(split_axis(all, 0, {experts, -1}), parts.choices, 0);
  };
  Value y = has_choices ? squeeze(matmul(chosen(weights), unsqueeze(x, {-1})), {-1})
                        : matmul(x, swap_last(weights));
  if (has_bias) y = y + (has_choices ? chosen(parts.bias) : parts.bias);
  if (is_gated()) {
    const std::int64_t rank = y.rank();
    const Value groups = split_axis(y, -1, {extent(y, -1) / (2 * gate_group), 2, gate_group});
    const Value opened = activate(pick(groups, rank, 0), {gate});
    y = merge(opened * pick(groups, rank, 1), rank - 1, rank + 1);
  }
  return has_residual ? y + parts.residual : y;
}

Values Projection::gradients(const Pullback& p) const {
  const Values operands = p.result.inputs();
  if (!format || operands.size() > norm_scale_at() || is_gated() || !computes_in_float(dtype) ||
      format->block % QuantizedWeights::run != 0 || std::ranges::count(p.wanted, true) != 1 ||
      !p.wanted[0])
    return Op::gradients(p);
  const Value weights = unpack_for(p.seed(), *format, parts_in(operands).weights, dtype);
  return {matmul(p.seed(), narrow(weights, 1, 0, depth))};
}

ProjectionExtras::ProjectionExtras(const Projection& op, Lowering& lowering,
                                   std::optional<DType> residual_type) {
  if (op.has_norm) norm_scale = dense_input(lowering, op.norm_scale_at(), DType::float32);
  if (op.has_bias) bias = dense_input(lowering, op.bias_at(), DType::float32);
  if (op.has_residual) residual = dense_input(lowering, op.residual_at(), residual_type);
  if (op.has_choices) choices = dense_input(lowering, op.choices_at());
}

}  // namespace syclone::ops
