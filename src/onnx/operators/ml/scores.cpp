#include "onnx/operators/ml/scores.hpp"

#include <numbers>

#include "onnx/operators/ml/attributes.hpp"

namespace syclone::ops {
namespace {

/// The quantile of the normal distribution: Winitzki's estimate of erf's inverse, refined by a step
/// of Newton's method where erf has the digits for it.
Value probit(Value chance) {
  constexpr double a = 0.147;
  const Value y = chance * 2 - 1;
  const Value log = apply(Fn::log, {chance * (1 - chance) * 4});
  const Value middle = log / 2 + 2 / (std::numbers::pi * a);
  const Value root = apply(Fn::sqrt, {middle * middle - log / a}) - middle;
  const Value guess = apply(Fn::sqrt, {maximum(root, like(root, 0))}) * invoke("Sign", {y});
  const Value slope = apply(Fn::exp, {-(guess * guess)}) * (2 * std::numbers::inv_sqrtpi);
  const Value refined = guess - (apply(Fn::erf, {guess}) - y) / slope;
  const Value x = select(less(apply(Fn::abs, {guess}), like(guess, 3)), refined, guess);
  return select(equal(apply(Fn::abs, {y}), like(y, 1)), y * std::numeric_limits<double>::infinity(),
                x * std::numbers::sqrt2);
}

/// Zeros stay zero, and take no share.
Value softmax_of_nonzeros(Value scores) {
  const Value is_zero = less_equal(apply(Fn::abs, {scores}), like(scores, 1e-7));
  const Value lowest = like(scores, std::numeric_limits<float>::lowest());
  return select(is_zero, like(scores, 0), invoke("Softmax", {select(is_zero, lowest, scores)}));
}

}  // namespace

PostTransform post_transform_of(const Call& call) {
  const std::initializer_list<std::string_view> names{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO",
                                                      "PROBIT"};
  return static_cast<PostTransform>(
      std::ranges::find(names, choice(call, "post_transform", names)) - names.begin());
}

Value transform_scores(Value scores, PostTransform transform) {
  switch (transform) {
    case PostTransform::softmax: return invoke("Softmax", {scores});
    case PostTransform::logistic: return apply(Fn::sigmoid, {scores});
    case PostTransform::softmax_zero: return softmax_of_nonzeros(scores);
    case PostTransform::probit: return probit(scores);
    case PostTransform::none: break;
  }
  return scores;
}

Value with_first_class(Value second, bool is_probability) {
  const auto row = [&](float first, float other) {
    return cast(second.graph().constant(vector_of<float>({first, other})), second.dtype());
  };
  return is_probability ? second * row(-1, 1) + row(1, 0) : second * row(-1, 1);
}

Value best_label(Value labels, Value scores) {
  require(!differ(labels.shape()[0], scores.shape()[1]), "it has ", labels.shape()[0],
          " labels for ", scores.shape()[1], " classes");
  const Value best =
      invoke("ArgMax", {scores}, {{"axis", std::int64_t{1}}, {"keepdims", std::int64_t{0}}});
  const Tensor& given = labels.as<ir::Constant>()->tensor;
  const bool are_positions = given.dtype() == DType::int64 &&
                             std::ranges::equal(std::span(given.data<std::int64_t>(), given.size()),
                                                all_axes(given.size()));
  return are_positions ? best : take(labels, best);
}

}  // namespace syclone::ops
