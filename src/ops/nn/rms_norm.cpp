#include "ops/nn/rms_norm.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {

ir::Type RmsNorm::infer(const ir::Operands& operands) const {
  require(!differ(operands[0].shape.back(), operands[1].shape.back()), "the scale has the shape ",
          operands[1].shape, ": expected ", operands[0].shape.back(), " elements");
  return {dtype, operands[0].shape};
}

Value RmsNorm::expand(std::span<const Value> operands) const {
  const Value x = widen(operands[0]);
  const Value root = apply(Fn::sqrt, {mean(x * x, {-1}) + epsilon});
  const Value y = cast(cast(x / root, operands[1].dtype()) * operands[1], dtype);
  return operands.size() > 2 ? y + operands[2] : y;
}

PendingRmsNorm PendingRmsNorm::of(const RmsNorm& op, Lowering& lowering,
                                  std::optional<DType> type) {
  return {
      op.epsilon, dense_input(lowering, 0, type), dense_input(lowering, 1, DType::float32),
      lowering.operands().size() > 2 ? std::optional(dense_input(lowering, 2, type)) : std::nullopt,
      lowering.allocate_result()};
}

RmsNormProblem PendingRmsNorm::operator()(Binder& bind) const {
  const std::int64_t columns = input.shape().back();
  return {.input = bind.read(input),
          .scale = bind.read(scale).as<float>(),
          .residual = residual ? bind.read(*residual) : Source{},
          .output = bind.write(result),
          .rows = to_int32(input.layout.size() / columns),
          .columns = to_int32(columns),
          .epsilon = epsilon};
}

}  // namespace syclone::ops
