// Batch normalisation. The mean is taken off before the scale is applied: folded into the shift, it
// would cancel against the data and take the digits of a small spread along.
#include "ops/nn/batch_norm.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/retype.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/reduce/reducer.hpp"
#include "ops/reduce/reduction.hpp"
#include "ops/reduce/statistics.hpp"

namespace syclone::ops {
namespace {

Axes leading_axes(Value x) { return all_axes(x.rank() - 1); }

/// An image, with a row for each pixel.
View pixel_rows(Lowering& lowering, std::size_t operand) {
  const Reducer* reducer = tuned_reducer(lowering.emitter().target());
  const View x = dense_input(lowering, operand, reducer->input_type());
  const std::int64_t channels = x.shape().back();
  return x.with({{x.layout.size() / channels, channels}, {channels, 1}, x.layout.offset});
}

View give_items(Lowering& lowering, std::span<const View> items) {
  for (std::size_t index = 0; index < items.size(); ++index)
    lowering.give_item(index, items[index]);
  return items.front();
}

/// (x - centre) * scale + shift, for a channels-last x and three vectors. It is one op until it has
/// been differentiated, so that the backward pass does not need the difference stored.
struct Rescale final : ir::FusedOp {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return Elementwise(Fn::add, operands[0].dtype).infer(operands);
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    return (operands[0] - operands[1]) * operands[2] + operands[3];
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value scale = p.operand(2);
    const Values sums = results_of(ir::make<WeightedSums>({p.operand(0), p.seed(), p.operand(1)}));
    return {p.seed() * scale, -(sums[0] * scale), sum_like(sums[1], scale),
            sum_like(sums[0], p.operand(3))};
  }
};

/// The steps after the data depend on weights alone, and a pass folds them into a convolution.
Value with_running_statistics(const Call& call, Value x, float epsilon) {
  const DType wide = wide_type(x.dtype());
  const auto operand = [&](std::size_t index) {
    const Value given = cast(call[index], wide);
    return call.flag("spatial", true) ? per_channel(given, x.rank()) : given;
  };
  const auto typed = [&](Value value) { return retype(value, x.dtype()); };
  const Value scale = operand(1) / apply(Fn::sqrt, {operand(4) + epsilon});
  return (x + typed(-operand(3))) * typed(scale) + typed(operand(2));
}

Values with_batch_statistics(const Call& call, Value x, float epsilon) {
  const Value image = widen(move_axis(x, 1, -1));
  const Values found = results_of(ir::make<Moments>({image}));
  const auto vector = [&](std::size_t index) {
    return cast(input_of_rank(call, index, 1), image.dtype());
  };
  const Value scale = vector(1) / apply(Fn::sqrt, {found[1] + epsilon});
  const Value y = ir::make<Rescale>({image, found[0], scale, vector(2) - found[2] * scale});
  const double momentum = call.get("momentum", 0.9F);
  const auto running = [&](Value old, Value latest) {
    return cast(widen(old) * momentum + cast(latest, wide_type(old.dtype())) * (1 - momentum),
                old.dtype());
  };
  return {move_axis(cast(y, x.dtype()), -1, 1), running(call[3], found[0]),
          running(call[4], found[1])};
}

Values define_batch_norm(const Call& call) {
  const Value x = call[0].rank() == 1 ? unsqueeze(call[0], {1}) : call[0];
  require(x.rank() >= 2, "expected a batch axis, but the input is a scalar");
  const float epsilon = call.get("epsilon", 1e-5F);
  Values results = call.flag("training_mode", call.opset < 14 && call.output_count > 1)
                       ? with_batch_statistics(call, x, epsilon)
                       : Values{with_running_statistics(call, x, epsilon)};
  if (x != call[0]) results[0] = squeeze(results[0], {1});
  return results;
}

[[maybe_unused]] const bool has_batch_norm_operators = ir::register_operators({
    {"BatchNormalization", define_batch_norm},
});

}  // namespace

ir::Type ChannelSums::infer(const ir::Operands& operands) const {
  const ir::Type vector{operands[0].dtype, {operands[0].shape.back()}};
  return {.dtype = vector.dtype, .items = std::vector(results, vector)};
}

Value Moments::expand(std::span<const Value> operands) const {
  const Axes axes = leading_axes(operands[0]);
  const Value pivot = find_pivot(operands[0], axes);
  const Value differences = operands[0] - pivot;
  const Value offset = mean(differences, axes);
  const Value centred = differences - offset;
  const Value average = pivot + offset;
  return ir::make<ir::Tuple>({flatten(average), flatten(mean(centred * centred, axes)),
                              flatten(pivot - average + offset)});
}

Values Moments::gradients(const Pullback& p) const {
  const Value x = p.operand(0);
  const Values found = results_of(p.result);
  const Value count = count_along(x, leading_axes(x));
  const Value slope = or_zeros(p.seeds[1], found[0]) * -2 / count;
  // The forward pass has x - mean. With the opposite sign, that one need not be kept until here.
  return {(found[0] - x) * slope + (or_zeros(p.seeds[0], found[0]) / count + slope * found[2])};
}

Value WeightedSums::expand(std::span<const Value> operands) const {
  const Value weights = operands[1];
  const Value centres = operands[2];
  return ir::make<ir::Tuple>(
      {sum_like(weights, centres), sum_like(weights, centres, operands[0] - centres)});
}

View lower_moments(const Moments& /*op*/, Lowering& lowering) {
  return give_items(lowering, launch_moments(lowering.emitter(), pixel_rows(lowering, 0)));
}

View lower_weighted_sums(const WeightedSums& /*op*/, Lowering& lowering) {
  const View image = pixel_rows(lowering, 0);
  const View weights = pixel_rows(lowering, 1);
  return give_items(lowering, launch_weighted_sums(lowering.emitter(), image, weights,
                                                   dense_input(lowering, 2, DType::float32)));
}

}  // namespace syclone::ops
