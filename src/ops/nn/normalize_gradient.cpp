// The gradients of softmax and layer norm.
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/reduce/statistics.hpp"

namespace syclone::ops {
namespace {

using Kind = NormalizeProblem::Kind;

/// In float32 or wider.
Value compose_gradient(const Normalize& forward, std::span<const Value> operands) {
  const Value x = widen(operands[0]);
  Value g = widen(operands[1]);
  if (forward.kind == Kind::softmax) return (g - reduce(Fn::add, g * x, {-1})) * x;
  if (forward.kind == Kind::log_softmax) return g - apply(Fn::exp, {x}) * reduce(Fn::add, g, {-1});
  g = g * widen(operands[2]);
  const Value centred = centre(x, {-1});
  const Value variance = mean(centred * centred, {-1}) + forward.epsilon;
  return (g - mean(g, {-1}) - centred * (mean(g * centred, {-1}) / variance)) /
         apply(Fn::sqrt, {variance});
}

}  // namespace

Value NormalizeGradient::expand(std::span<const Value> operands) const {
  return cast(compose_gradient(forward, operands), operands[0].dtype());
}

PendingNormalizeGradient::PendingNormalizeGradient(const NormalizeGradient& op, Lowering& lowering,
                                                   std::optional<DType> input_type)
    : outline(op.forward.outline(lowering.shape())),
      input(dense_input(lowering, 0, input_type)),
      seed(dense_input(lowering, 1, input_type)) {
  if (op.forward.kind == Kind::layer_norm) scale = dense_input(lowering, 2, DType::float32);
  result = lowering.allocate_result();
}

NormalizeGradientProblem PendingNormalizeGradient::operator()(Binder& bind) const {
  NormalizeProblem forward = outline;
  forward.input = bind.read(input);
  forward.output = bind.write(result);
  if (scale) forward.scale = bind.read(*scale).as<float>();
  return {forward, bind.read(seed)};
}

Values Normalize::gradients(const Pullback& p) const {
  if (kind != Kind::layer_norm) return {ir::make<NormalizeGradient>({p.result, p.seed()}, *this)};
  const Value x = p.operand(0);
  const Value scale = p.operand(1);
  const Value standard = ir::make<Normalize>({x, zeros_like(scale) + 1, zeros_like(scale)}, *this);
  return {ir::make<NormalizeGradient>({x, p.seed(), scale}, *this),
          sum_like(p.seed(), scale, standard), sum_like(p.seed(), p.operand(2))};
}

Value softmax_gradient(Value result, Value seed) {
  return ir::make<NormalizeGradient>({result, seed}, Normalize(Kind::softmax, 0));
}

}  // namespace syclone::ops
