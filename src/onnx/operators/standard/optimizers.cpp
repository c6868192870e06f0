// The standard's optimizer steps. Their inputs are a rate, a step count, and then lists of equal
// length: the weights, their gradients, and each kind of state.
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

struct Step {
  Value rate;
  Value count;
  Value weight;
  Value gradient;  ///< With the weight decay.
  std::vector<Value> states;

  [[nodiscard]] Value after_first(Value later, Value first) const {
    return select(less(like(count, 0), count), later, first);
  }
};

/// `update(call, step)` gives the new weight, and then the new states.
auto optimizer(std::size_t states, std::vector<Value> (*update)(const Call&, const Step&)) {
  return [=](const Call& call) {
    require(call.inputs.size() > 2 && (call.inputs.size() - 2) % (2 + states) == 0, "expected ",
            2 + states, " inputs for each weight");
    const std::size_t weights = (call.inputs.size() - 2) / (2 + states);
    std::vector<Value> outputs((1 + states) * weights);
    for (std::size_t index = 0; index < weights; ++index) {
      const auto of_list = [&](std::size_t list) { return call[2 + list * weights + index]; };
      const Value weight = of_list(0);
      Step step{cast(call[0], weight.dtype()),
                cast(call[1], weight.dtype()),
                weight,
                of_list(1) + weight * call.get("norm_coefficient", 0.0F),
                {}};
      while (step.states.size() < states) step.states.push_back(of_list(2 + step.states.size()));
      for (std::size_t list = 0; const Value result : update(call, step))
        outputs[list++ * weights + index] = result;
    }
    return outputs;
  };
}

std::vector<Value> adagrad(const Call& call, const Step& step) {
  const Value squares = step.states[0] + step.gradient * step.gradient;
  const Value rate = step.rate / (step.count * call.get("decay_factor", 0.0F) + 1);
  return {step.weight -
              rate * step.gradient / (apply(Fn::sqrt, {squares}) + call.get("epsilon", 1e-6F)),
          squares};
}

std::vector<Value> adam(const Call& call, const Step& step) {
  const double alpha = call.get("alpha", 0.9F);
  const double beta = call.get("beta", 0.999F);
  const Value mean = step.states[0] * alpha + step.gradient * (1 - alpha);
  const Value squares = step.states[1] * beta + step.gradient * step.gradient * (1 - beta);
  const auto warmth = [&](double decay) {
    return like(mean, 1) - apply(Fn::pow, {like(mean, decay), step.count});
  };
  const Value rate =
      step.after_first(step.rate * apply(Fn::sqrt, {warmth(beta)}) / warmth(alpha), step.rate);
  const Value moved =
      step.weight - rate * mean / (apply(Fn::sqrt, {squares}) + call.get("epsilon", 1e-6F));
  return {moved * (1.0 - call.get("norm_coefficient_post", 0.0F)), mean, squares};
}

std::vector<Value> momentum(const Call& call, const Step& step) {
  const auto alpha = call.get<float>("alpha");
  const Value velocity = step.states[0] * alpha +
                         step.after_first(step.gradient * call.get<float>("beta"), step.gradient);
  const bool looks_ahead = choice(call, "mode", {"standard", "nesterov"}) == "nesterov";
  return {step.weight - step.rate * (looks_ahead ? step.gradient + velocity * alpha : velocity),
          velocity};
}

[[maybe_unused]] const bool has_optimizers_operators = ir::register_operators({
    {"ai.onnx.preview.training.Adagrad", optimizer(1, adagrad)},
    {"ai.onnx.preview.training.Adam", optimizer(2, adam)},
    {"ai.onnx.preview.training.Momentum", optimizer(1, momentum)},
});

}  // namespace
}  // namespace syclone::ops
