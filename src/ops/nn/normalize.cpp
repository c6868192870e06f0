// Softmax, and the normalisations of single samples. All compute in float32 or wider.
#include "ops/nn/normalize.hpp"

#include <algorithm>

#include "ir/registry.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/padding.hpp"
#include "ops/movement/view.hpp"
#include "ops/nn/rms_norm.hpp"
#include "ops/reduce/reduce.hpp"
#include "ops/reduce/statistics.hpp"

namespace syclone::ops {
namespace {

using ir::Call;
using Kind = NormalizeProblem::Kind;

Value standard_deviation(Value variance, double epsilon) {
  return apply(Fn::sqrt, {variance + epsilon});
}

Value divide_by_deviation(Value centred, const Axes& axes, double epsilon) {
  return centred / standard_deviation(mean(centred * centred, axes), epsilon);
}

/// Gives a mean of zero and a variance of one, in float32 or wider.
Value standardize(Value given, const Axes& axes, float epsilon) {
  const Value x = widen(given);
  if (axes != Axes{x.rank() - 1} || !x.shape().back().is_constant())
    return ir::make<Standardize>({x}, axes, epsilon);
  const auto row = [&](double number) {
    return filled(x.graph(), number, x.dtype(), {extent(x, -1)});
  };
  return ir::make<Normalize>({x, row(1), row(0)}, Kind::layer_norm, epsilon);
}

}  // namespace

ir::Type Normalize::infer(const ir::Operands& operands) const {
  const ir::Type& x = operands[0];
  for (std::size_t index = 1; index < operands.size(); ++index) {
    require(operands[index].dtype == x.dtype && !differ(operands[index].shape[0], x.shape.back()),
            "the scale and the bias must be ", x.dtype, " and have ", x.shape.back(), " elements");
  }
  return {x.dtype, x.shape};
}

Value Normalize::decompose(Value result) const {
  if (kind == Kind::layer_norm)
    return ir::standard("LayerNormalization", result.inputs(), result.type(),
                        {{"epsilon", epsilon}});
  return ir::standard(kind == Kind::softmax ? "Softmax" : "LogSoftmax", result.inputs(),
                      result.type());
}

Value Normalize::padded(ir::Padding& padding) const {
  if (const Value result = padding.by_rows(); result || kind == Kind::layer_norm) return result;
  const Value x = padding.operand(0);
  return ir::make<Normalize>(
      {fill_padding(padding, x, {x.rank() - 1}, -std::numeric_limits<double>::infinity())}, *this);
}

Value Normalize::expand(std::span<const Value> operands) const {
  const Value x = widen(operands[0]);
  const DType dtype = operands[0].dtype();
  if (kind == Kind::layer_norm) {
    const Value standard = divide_by_deviation(centre(x, {-1}), {-1}, epsilon);
    return cast(standard * widen(operands[1]) + widen(operands[2]), dtype);
  }
  const Value shifted = x - reduce(Fn::maximum, x, {-1});
  const Value powers = apply(Fn::exp, {shifted});
  const Value sum = reduce(Fn::add, powers, {-1});
  return cast(kind == Kind::softmax ? powers / sum : shifted - apply(Fn::log, {sum}), dtype);
}

Value Standardize::expand(std::span<const Value> operands) const {
  return divide_by_deviation(centre(operands[0], axes), axes, epsilon);
}

ir::OpPtr Standardize::permuted(const Axes& permutation) const {
  Axes moved = permute(inverse_permutation(permutation), axes);
  std::ranges::sort(moved);
  return std::make_shared<Standardize>(moved, epsilon);
}

Axes Standardize::as_rows(std::int64_t rank) const {
  Axes order = all_axes(rank);
  std::ranges::stable_partition(order,
                                [&](auto axis) { return !std::ranges::binary_search(axes, axis); });
  return order;
}

NormalizeProblem Normalize::outline(const Extents& shape) const {
  return {.kind = kind,
          .rows = to_int32(element_count(shape) / shape.back()),
          .columns = to_int32(shape.back()),
          .epsilon = epsilon};
}

PendingNormalize::PendingNormalize(const Normalize& op, Lowering& lowering,
                                   std::optional<DType> input_type)
    : outline(op.outline(lowering.shape())), input(dense_input(lowering, 0, input_type)) {
  if (op.kind == Kind::layer_norm) {
    scale = dense_input(lowering, 1, DType::float32);
    bias = dense_input(lowering, 2, DType::float32);
  }
  result = lowering.allocate_result();
}

NormalizeProblem PendingNormalize::operator()(Binder& bind) const {
  NormalizeProblem problem = outline;
  problem.input = bind.read(input);
  problem.output = bind.write(result);
  if (scale) problem.scale = bind.read(*scale).as<float>();
  if (bias) problem.bias = bind.read(*bias).as<float>();
  return problem;
}

Value per_channel(Value vector, std::int64_t rank) {
  require(vector.rank() == 1, "expected one value per channel, but got the shape ", vector.shape());
  Axes trailing = all_axes(rank - 1);
  trailing.erase(trailing.begin());
  return unsqueeze(vector, trailing);
}

namespace {

auto softmax(Kind kind) {
  return [kind](const Call& call) {
    const Value x = call[0];
    const std::int64_t axis =
        normalize_axis(call.integer("axis", call.opset < 13 ? 1 : -1), x.rank());
    if (call.opset < 13) {  // Then it covered all axes from `axis` on.
      return reshape(ir::make<Normalize>({merge(x, axis, x.rank())}, kind, 0), shape_of(x));
    }
    return move_axis(ir::make<Normalize>({move_axis(x, axis, -1)}, kind, 0), -1, axis);
  };
}

std::vector<Value> define_layer_norm(const Call& call) {
  const Value x = call[0];
  const std::int64_t first = normalize_axis(call.integer("axis", -1), x.rank());
  const float epsilon = call.get("epsilon", 1e-5F);
  const Value bias = call[2] ? call[2] : like(x, 0);
  Axes axes = all_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + first);

  Value y;
  if (std::max(call[1].rank(), bias.rank()) > std::ssize(axes)) {
    y = cast(standardize(x, axes, epsilon) * widen(call[1]) + widen(bias), x.dtype());
  } else {
    const auto as_row = [&](Value value) {
      return merge(expand(value, shape_of(x, first, x.rank())), 0, std::ssize(axes));
    };
    y = ir::make<Normalize>({merge(x, first, x.rank()), as_row(call[1]), as_row(bias)},
                            Kind::layer_norm, epsilon);
    if (axes.size() > 1) y = reshape(y, shape_of(x));
  }
  if (call.output_count == 1) return {y};
  const Value centred = centre(widen(x), axes);
  return {y, as_float(mean(widen(x), axes)),
          as_float(1 / standard_deviation(mean(centred * centred, axes), epsilon))};
}

/// Applies the call's scale and bias, which have one element for each channel of `y`.
Value scale_channels(const Call& call, Value y) {
  const auto operand = [&](std::size_t index) {
    return per_channel(cast(call[index], y.dtype()), y.rank());
  };
  return cast(y * operand(1) + operand(2), call[0].dtype());
}

Value define_group_norm(const Call& call) {
  const Value x = call[0];
  const auto groups = call.get<std::int64_t>("num_groups");
  require(x.rank() >= 2 && groups > 0, "expected a channel axis and a positive number of groups");
  const Value grouped = merge(split_axis(x, 1, {groups, -1}), 2, x.rank() + 1);
  const Value standard = standardize(grouped, {2}, call.get("epsilon", 1e-5F));
  // Until opset 21, the scale and the bias had one element for each group.
  return call.opset < 21 ? reshape(scale_channels(call, standard), shape_of(x))
                         : scale_channels(call, reshape(standard, shape_of(x)));
}

/// The result, and the factor that normalised it.
std::vector<Value> define_rms_norm(const Call& call) {
  call.ignore("stash_type");
  const Value x = widen(call[0]);
  Axes axes = all_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + normalize_axis(call.integer("axis", -1), x.rank()));
  const float epsilon = call.get("epsilon", 1e-5F);
  const Value root = standard_deviation(mean(x * x, axes), epsilon);
  const bool is_usual = axes.size() == 1 && call[1].rank() == 1 && differ(call[1].shape()[0], 1) &&
                        is_float(call[0].dtype()) && is_float(call[1].dtype());
  return {
      is_usual ? rms_norm(call[0], call[1], epsilon) : cast(x / root, call[1].dtype()) * call[1],
      like(x, 1) / root};
}

Value define_lp_normalization(const Call& call) {
  const Value x = widen(call[0]);
  const std::int64_t p = call.integer("p", 2);
  require(p == 1 || p == 2, "p is ", p, ": expected 1 or 2");
  const Value norm =
      invoke(p == 1 ? "ReduceL1" : "ReduceL2", {x}, {{"axes", Axes{call.integer("axis", -1)}}});
  // Zeros stay zeros. Their gradient is that of PyTorch's `normalize`, which divides by this.
  constexpr double least_norm = 1e-12;
  return cast(x / select(equal(norm, like(x, 0)), like(x, least_norm), norm), call[0].dtype());
}

Value define_instance_norm(const Call& call) {
  const Value x = call[0];
  return scale_channels(call, standardize(x, spatial_axes(x), call.get("epsilon", 1e-5F)));
}

Value define_mean_variance_norm(const Call& call) {
  // The standard adds this to the deviation, not to the variance.
  constexpr double epsilon = 1e-9;
  Axes axes = call.get("axes", Axes{0, 2, 3});
  if (axes.empty()) axes = all_axes(call[0].rank());
  const Value centred = centre(widen(call[0]), axes);
  return cast(centred / (norm_from_powers(mean(centred * centred, axes), 2) + epsilon),
              call[0].dtype());
}

[[maybe_unused]] const bool has_normalize_operators = ir::register_operators({
    {"InstanceNormalization", define_instance_norm},
    {"LayerNormalization", define_layer_norm},
    {"GroupNormalization", define_group_norm},
    {"LpNormalization", define_lp_normalization},
    {"MeanVarianceNormalization", define_mean_variance_norm},
    {"RMSNormalization", define_rms_norm},
    {"SimplifiedLayerNormalization", define_rms_norm},
    {"LogSoftmax", softmax(Kind::log_softmax)},
    {"Softmax", softmax(Kind::softmax)},
});

}  // namespace
}  // namespace syclone::ops
