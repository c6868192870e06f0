#include "ops/training/cross_entropy.hpp"

#include "ops/build.hpp"

namespace syclone::ops {

ir::Type CrossEntropy::infer(const ir::Operands& operands) const {
  const ir::Type column{operands[0].dtype, {operands[0].shape[0], 1}};
  return {.dtype = column.dtype, .items = {column, column, column}};
}

Value CrossEntropy::expand(std::span<const Value> operands) const {
  const Value x = operands[0];
  const Value greatest = reduce(Fn::maximum, x, {1});
  const Value logarithm = apply(Fn::log, {reduce(Fn::add, apply(Fn::exp, {x - greatest}), {1})});
  const Value own =
      invoke("GatherElements", {x, cast(operands[1], DType::int64)}, {{"axis", std::int64_t{1}}});
  return ir::make<ir::Tuple>({greatest - own + logarithm, greatest, logarithm});
}

Values CrossEntropy::gradients(const Pullback& p) const {
  if (p.seeds[top] || p.seeds[log_total]) return Op::gradients(p);
  const Value x = p.operand(0);
  const Values found = results_of(p.result);
  // With the opposite sign, the forward pass's difference need not be kept.
  const Value share = apply(Fn::exp, {-(found[top] - x + found[log_total])});
  const Value is_own = equal(as_float(iota(extent(x, 1))), p.operand(1));
  return {(share - as_float(is_own)) * p.seed()};
}

}  // namespace syclone::ops
