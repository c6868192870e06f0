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

Value rescale(Value x, std::span<const Value> statistics) {
  return (x - statistics[BatchStatistics::mean]) * statistics[BatchStatistics::scale] +
         statistics[BatchStatistics::shift];
}

/// Operands: the image, the weights, the biases, and their statistics from `mean` to `shift`. Its
/// gradient includes all that would flow through those.
struct BatchNorm final : ir::FusedOp {
  static constexpr std::size_t first_statistic = 3;

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    return rescale(operands[0], operands.subspan(first_statistic));
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value gate = is(p.seed(), Fn::when) ? p.seed().input(0) : p.result;
    const bool is_rectified =
        is(gate, Fn::maximum) && gate.input(0) == p.result && gate.input(1).scalar() == 0;
    Values operands = p.result.inputs();
    operands.erase(operands.begin() + 1);
    operands[1] = is_rectified ? p.seed().input(1) : p.seed();
    return results_of(ir::make<BatchNormGradient>(operands, is_rectified));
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
  Values operands{image};
  for (const std::size_t index : {1, 2, 3, 4}) {
    const Value vector = input_of_rank(call, index, 1);
    require(!differ(vector.shape()[0], image.shape().back()), "input ", index, " has the shape ",
            vector.shape(), ": expected ", image.shape().back(), " channels");
    operands.push_back(cast(vector, image.dtype()));
  }
  const Values found =
      results_of(ir::make<BatchStatistics>(operands, epsilon, call.get("momentum", 0.9F)));
  operands.resize(BatchNorm::first_statistic);
  operands.insert(operands.end(), found.begin(), found.begin() + BatchStatistics::next_mean);
  return {move_axis(cast(ir::make<BatchNorm>(operands), x.dtype()), -1, 1),
          cast(found[BatchStatistics::next_mean], call[3].dtype()),
          cast(found[BatchStatistics::next_variance], call[4].dtype())};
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

Value BatchStatistics::expand(std::span<const Value> operands) const {
  const Values moments = results_of(ir::make<Moments>({operands[0]}));
  const Value inverse = 1 / apply(Fn::sqrt, {moments[1] + epsilon});
  const Value factor = operands[1] * inverse;
  const auto running = [&](Value old, Value latest) {
    return old * momentum + latest * (1 - double{momentum});
  };
  return ir::make<ir::Tuple>({moments[0], moments[2], inverse, factor,
                              operands[2] - moments[2] * factor, running(operands[3], moments[0]),
                              running(operands[4], moments[1])});
}

ir::Type BatchNormGradient::infer(const ir::Operands& operands) const {
  const ir::Type image{operands[0].dtype, operands[0].shape};
  const ir::Type vector{image.dtype, {image.shape.back()}};
  return {.dtype = image.dtype, .items = {image, vector, vector}};
}

Value BatchNormGradient::expand(std::span<const Value> operands) const {
  using Statistics = BatchStatistics;
  const Value x = operands[0];
  const auto given = operands.subspan(first_statistic);
  const Value scale = given[Statistics::scale];
  const Value seed =
      is_rectified ? when(maximum(rescale(x, given), like(x, 0)), operands[1]) : operands[1];
  const Values sums = results_of(ir::make<WeightedSums>({x, seed, given[Statistics::mean]}));
  const Value of_weights =
      (sums[1] - given[Statistics::residue] * sums[0]) * given[Statistics::reciprocal];
  const Value share = scale / count_along(x, leading_axes(x));
  const Value slope = share * given[Statistics::reciprocal] * of_weights;
  // The forward pass has x - mean. With the opposite sign, that one need not be kept until here.
  const Value of_x = (given[Statistics::mean] - x) * slope + seed * scale +
                     (slope * given[Statistics::residue] - share * sums[0]);
  return ir::make<ir::Tuple>({of_x, of_weights, sums[0]});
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
