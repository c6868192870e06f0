// ONNX's activation functions, written in element-wise ops. Each form is also chosen for its
// gradient, which is PyTorch's at the kinks and stays finite at large magnitudes.
#include <numbers>
#include <string>

#include "ir/registry.hpp"
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

using ir::Call;

/// Computes `function(x, call)` in float32 or wider, so that 16 bits do not round its constants.
auto widened(Value (*function)(Value, const Call&)) {
  return [function](const Call& call) {
    return cast(function(widen(call[0]), call), call[0].dtype());
  };
}

Value is_positive(Value x) { return less(like(x, 0), x); }

Value hard_sigmoid(Value x, double slope, double offset) {
  return clamp(x * slope + offset, like(x, 0), like(x, 1));
}

/// The power is not taken of positive elements, whose overflow would make NaN of the gradient.
Value elu(Value x, double alpha, double width = 1) {
  const Value positive = is_positive(x);
  const Value negative = select(positive, like(x, 0), x);
  return select(positive, x, apply(Fn::expm1, {width == 1 ? negative : negative / width}) * alpha);
}

Value celu(Value x, const Call& call) {
  const float alpha = call.get("alpha", 1.0F);
  return elu(x, alpha, alpha);
}

Value selu(Value x, const Call& call) {
  return elu(x, call.get("alpha", 1.6732632F)) * call.get("gamma", 1.050701F);
}

Value leaky_relu(const Call& call) {
  return select(is_positive(call[0]), call[0], call[0] * call.get("alpha", 0.01F));
}

/// Before opset 7, a vector of slopes went along the channels.
Value prelu(const Call& call) {
  const Value x = call[0];
  const bool per_channel = call.opset < 7 && call[1].rank() == 1 && x.rank() > 1;
  const Value slopes = per_channel ? along(call[1], 1, x.rank()) : call[1];
  return select(is_positive(x), like(x, 1), slopes) * x;
}

Value gelu(const Call& call) {
  const Value x = call[0];
  const auto approximation = call.get<std::string>("approximate", "none");
  if (approximation == "none") return apply(Fn::gelu, {x});
  require(approximation == "tanh", "approximate is '", approximation, "': expected none or tanh");
  if (x.dtype() != DType::float64) return apply(Fn::gelu_tanh, {x});
  // The kernels' coefficients are floats.
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * apply(Fn::sigmoid, {(x * x * x * 0.044715 + x) * slope});
}

/// max(x, 0) + log(1 + exp(-|x|)), in which no power overflows. Both terms take zero as negative,
/// so that their kinks cancel.
Value softplus(Value x, const Call& /*call*/) {
  const Value positive = is_positive(x);
  return keep_if(positive, x) + apply(Fn::log1p, {apply(Fn::exp, {select(positive, -x, x)})});
}

[[maybe_unused]] const bool has_activation_operators = ir::register_operators({
    {"Celu", widened(celu)},
    {"Elu", widened([](Value x, const Call& call) { return elu(x, call.get("alpha", 1.0F)); })},
    {"Gelu", gelu},
    {"HardSigmoid", widened([](Value x, const Call& call) {
       return hard_sigmoid(x, call.get("alpha", 0.2F), call.get("beta", 0.5F));
     })},
    {"HardSwish", widened([](Value x, const Call&) { return hard_sigmoid(x, 1.0 / 6, 0.5) * x; })},
    {"LeakyRelu", leaky_relu},
    {"PRelu", prelu},
    {"Relu", [](const Call& call) { return maximum(call[0], like(call[0], 0)); }},
    {"Selu", widened(selu)},
    {"Softplus", widened(softplus)},
});

}  // namespace
}  // namespace syclone::ops
