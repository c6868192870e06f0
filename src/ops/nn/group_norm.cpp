#include "ops/nn/group_norm.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/normalize.hpp"

namespace syclone::ops {

Value GroupNorm::expand(std::span<const Value> operands) const {
  const Value x = operands[0];
  const Value grouped =
      split_axis(merge(x, 1, x.rank() - 1), 2, {groups, x.shape().back().value() / groups});
  const Value standard = reshape_like(ir::make<Standardize>({grouped}, Axes{1, 3}, epsilon), x);
  return activate(standard * operands[1] + operands[2], activation);
}

PendingGroupNorm::PendingGroupNorm(const GroupNorm& op, Lowering& lowering,
                                   std::optional<DType> input_type)
    : input(dense_input(lowering, 0, input_type)),
      scale(dense_input(lowering, 1, DType::float32)),
      bias(dense_input(lowering, 2, DType::float32)),
      result(lowering.allocate_result()),
      outline{.images = to_int32(input.shape().front()),
              .pixels = to_int32(input.layout.axes(1, input.layout.rank() - 1).size()),
              .channels = to_int32(input.shape().back()),
              .group_channels = to_int32(input.shape().back() / op.groups),
              .epsilon = op.epsilon,
              .activation = op.activation} {}

GroupNormProblem PendingGroupNorm::operator()(Binder& bind, bool writes) const {
  GroupNormProblem problem = outline;
  problem.input = bind.read(input);
  problem.scale = bind.read(scale).as<float>();
  problem.bias = bind.read(bias).as<float>();
  if (writes) problem.output = bind.write(result);
  return problem;
}

}  // namespace syclone::ops
