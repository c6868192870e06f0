// ONNX's activation functions, written in element-wise ops.
#include <limits>

#include <string>

#include "graph/registry.hpp"
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

using ir::Call;

Value at_least(Value x, double lowest) { return apply(Fn::maximum, {x, like(x, lowest)}); }
Value at_most(Value x, double highest) { return apply(Fn::minimum, {x, like(x, highest)}); }
Value hard_sigmoid(Value x, double slope, double offset) {
  return at_most(at_least(x * slope + offset, 0), 1);
}

/// `negative` where x is below zero, else x.
Value rectify(Value x, Value negative) {
  return select(apply(Fn::less, {x, like(x, 0)}), negative, x);
}

Value elu(Value x, double alpha) { return rectify(x, apply(Fn::expm1, {x}) * alpha); }

/// Before opset 7, a vector of slopes went along the channels.
Value prelu(const Call& call) {
  const bool per_channel = call.opset < 7 && call[1].rank() == 1 && call[0].rank() > 1;
  return rectify(call[0], call[0] * (per_channel ? along(call[1], 1, call[0].rank()) : call[1]));
}

Value clip(const Call& call) {
  Value x = call[0];
  if (call.opset < 11) {
    constexpr float largest = std::numeric_limits<float>::max();
    return at_most(at_least(x, call.get("min", -largest)), call.get("max", largest));
  }
  if (call[1]) x = apply(Fn::maximum, {x, call[1]});
  return call[2] ? apply(Fn::minimum, {x, call[2]}) : x;
}

Value gelu(const Call& call) {
  const Value x = call[0];
  const auto approximation = call.get<std::string>("approximate", "none");
  if (approximation == "none") return apply(Fn::gelu, {x});
  require(approximation == "tanh", "approximate is '", approximation, "': expected none or tanh");
  return apply(Fn::gelu_tanh, {x});
}

/// Written so that no power overflows.
Value softplus(const Call& call) {
  const Value decay = apply(Fn::exp, {apply(Fn::neg, {apply(Fn::abs, {call[0]})})});
  return at_least(call[0], 0) + apply(Fn::log1p, {decay});
}

[[maybe_unused]] const bool registered = ir::register_operators({
    {"Clip", clip},
    {"Elu", [](const Call& call) { return elu(call[0], call.get("alpha", 1.0F)); }},
    {"Gelu", gelu},
    {"HardSigmoid",
     [](const Call& call) {
       return hard_sigmoid(call[0], call.get("alpha", 0.2F), call.get("beta", 0.5F));
     }},
    {"HardSwish", [](const Call& call) { return hard_sigmoid(call[0], 1.0 / 6, 0.5) * call[0]; }},
    {"LeakyRelu",
     [](const Call& call) { return rectify(call[0], call[0] * call.get("alpha", 0.01F)); }},
    {"PRelu", prelu},
    {"Relu", [](const Call& call) { return at_least(call[0], 0); }},
    {"Selu",
     [](const Call& call) {
       return elu(call[0], call.get("alpha", 1.6732632F)) * call.get("gamma", 1.050701F);
     }},
    {"Softplus", softplus},
});

}  // namespace
}  // namespace syclone::ops
