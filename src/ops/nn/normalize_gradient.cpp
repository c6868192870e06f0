// The gradients of softmax and of norms.
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/nn/rms_norm.hpp"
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
  Values found =
      results_of(ir::make<NormGradient>({p.operand(0), p.seed(), p.operand(1)}, true, epsilon));
  found.resize(NormGradient::input_sums);
  return found;
}

Values RmsNorm::gradients(const Pullback& p) const {
  const Value x = p.operand(0);
  if (x.dtype() != dtype || p.operand(1).dtype() != dtype || p.operand(1).rank() != 1 ||
      is_half(dtype) || p.wanted.size() > 2)
    return Op::gradients(p);
  Values found = results_of(ir::make<NormGradient>({x, p.seed(), p.operand(1)}, false, epsilon));
  found.resize(NormGradient::of_bias);
  return found;
}

ir::Type NormGradient::infer(const ir::Operands& operands) const {
  const ir::Type rows{operands[0].dtype, operands[0].shape};
  const ir::Type vector{rows.dtype, operands[2].shape};
  return {.dtype = rows.dtype, .items = {rows, vector, vector, vector}};
}

Value NormGradient::expand(std::span<const Value> operands) const {
  const Value x = operands[0];
  const Value seed = operands[1];
  const Value scale = operands[2];
  Value standard;
  Value of_x;
  if (centres) {
    const Normalize forward(Kind::layer_norm, epsilon);
    standard = ir::make<Normalize>({x, zeros_like(scale) + 1, zeros_like(scale)}, forward);
    of_x = ir::make<NormalizeGradient>({x, seed, scale}, forward);
  } else {
    const Value reciprocal = 1 / apply(Fn::sqrt, {mean(x * x, {-1}) + epsilon});
    const Value scaled = seed * scale;
    standard = x * reciprocal;
    of_x = (scaled - standard * mean(scaled * standard, {-1})) * reciprocal;
  }
  if (operands.size() > 3) of_x = of_x + operands[3];
  return ir::make<ir::Tuple>(
      {of_x, sum_like(seed, scale, standard), sum_like(seed, scale), sum_like(of_x, scale)});
}

Value softmax_gradient(Value result, Value seed) {
  return ir::make<NormalizeGradient>({result, seed}, Normalize(Kind::softmax, 0));
}

}  // namespace syclone::ops
