// RNN, GRU and LSTM. The inputs' share of all steps is one product, and the rest a `Recurrence`.
#include <algorithm>
#include <cctype>

#include "ops/build.hpp"
#include "ops/recurrent/recurrence.hpp"

namespace syclone::ops {
namespace {

/// The functions of all directions. Each takes as many of the alphas and betas as it uses.
std::vector<GateFunction> read_functions(const Call& call, std::vector<std::string> names) {
  using Kind = GateFunction::Kind;
  struct Known {
    GateFunction function;
    int parameters;
  };
  const std::map<std::string, Known> known{{"sigmoid", {{Kind::sigmoid}, 0}},
                                           {"tanh", {{Kind::tanh}, 0}},
                                           {"relu", {{Kind::relu}, 0}},
                                           {"affine", {{Kind::affine, 1, 0}, 2}},
                                           {"leakyrelu", {{Kind::leaky_relu, 0.01F}, 1}},
                                           {"thresholdedrelu", {{Kind::thresholded_relu, 1}, 1}},
                                           {"scaledtanh", {{Kind::scaled_tanh, 1, 1}, 2}},
                                           {"hardsigmoid", {{Kind::hard_sigmoid, 0.2F, 0.5F}, 2}},
                                           {"elu", {{Kind::elu, 1}, 1}},
                                           {"softsign", {{Kind::softsign}, 0}},
                                           {"softplus", {{Kind::softplus}, 0}}};
  const std::size_t count = names.size();
  names = call.get("activations", names);
  require(names.size() >= count, "expected ", count, " activations, but got ", names);
  const auto alphas = call.get("activation_alpha", std::vector<float>());
  const auto betas = call.get("activation_beta", std::vector<float>());
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<GateFunction> functions;
  for (std::string& name : names) {
    std::ranges::transform(name, name.begin(),
                           [](unsigned char letter) { return std::tolower(letter); });
    require(known.contains(name), "the activation '", name, "' is unknown");
    const Known& entry = known.at(name);
    GateFunction& function = functions.emplace_back(entry.function);
    if (entry.parameters > 0 && alpha != alphas.end()) function.alpha = *alpha++;
    if (entry.parameters > 1 && beta != betas.end()) function.beta = *beta++;
  }
  return functions;
}

/// Reads a call's operands. Reshaping them checks the sizes that the kernels rely on.
class Layer {
 public:
  Layer(const Call& call, CellRule::Kind kind, const std::vector<std::string>& functions)
      : call_(call),
        rule_{kind},
        direction_(choice(call, "direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        x_(widen(time_first(input_of_rank(call, 0, 3)))),
        width_(extent(input_of_rank(call, 2, 3), 2)),
        units_(kind == CellRule::Kind::projected_lstm ? extent(input_of_rank(call, 8, 3), 2)
                                                      : width_),
        functions_per_way_(std::ssize(functions)) {
    std::vector<std::string> names = functions;
    if (directions_ == 2) names.insert(names.end(), functions.begin(), functions.end());
    functions_ = read_functions(call, names);
    rule_.clip = call.get("clip", rule_.clip);
    rule_.couples_forget_gate = call.flag("input_forget");
    if (call[4]) lengths_ = reshape_to(call[4], {extent(x_, 1)});
  }

  [[nodiscard]] Values outputs() const {
    std::vector<Values> parts(rule_.has_memory() ? 3 : 2);
    const Value steps = extent(x_, 0);
    for (std::int64_t way = 0; way < directions_; ++way) {
      const bool backwards = way == 1 || direction_ == "reverse";
      const Values states = recur(way, backwards);
      Value y = backwards ? narrow(states[0], 0, 0, steps) : narrow(states[0], 0, 1, steps + 1);
      if (lengths_)
        y = keep_if(less(positions_along(y, 0), along(cast(lengths_, DType::int64), 1, 3)), y);
      parts[0].push_back(y);
      const Value last = backwards ? steps * 0 : steps;
      for (std::size_t state = 1; state < parts.size(); ++state)
        parts[state].push_back(squeeze(narrow(states[state - 1], 0, last, last + 1), {0}));
    }
    const Value y = cast(stack(parts[0], 1), call_[0].dtype());
    Values outputs{call_.flag("layout") ? transpose(y, {2, 0, 1, 3}) : y};
    while (outputs.size() < parts.size())
      outputs.push_back(time_first(cast(stack(parts[outputs.size()], 0), y.dtype())));
    return outputs;
  }

 private:
  [[nodiscard]] Value time_first(Value value) const {
    return value && call_.flag("layout") ? transpose(value, {1, 0, 2}) : value;
  }

  [[nodiscard]] Values recur(std::int64_t way, bool backwards) const {
    const auto operand = [&](Value given, const std::vector<Sizes>& shape) {
      if (!given) return filled(call_.graph, 0, x_.dtype(), shape);
      const Value all = reshape_to(widen(given), {directions_, list_of(call_.graph, shape)});
      return pick(all, 0, way);
    };
    CellRule rule = rule_;
    rule.backwards = backwards;
    std::copy_n(functions_.begin() + way * functions_per_way_, functions_per_way_,
                rule.functions.begin());
    const Value batch = extent(x_, 1);
    const Value sums = units_ * rule.gates();

    Values operands(Recurrence::operand_count, like(x_, 0));
    const Value biases = operand(call_[3], {2, sums});
    Value inner_bias = pick(biases, 0, 1);
    if (rule.kind == CellRule::Kind::gru) {
      operands[Recurrence::extra] = narrow(inner_bias, 0, units_ * 2, sums);
      inner_bias = pad_axis(narrow(inner_bias, 0, 0, units_ * 2), 0, 0, units_);
    }
    operands[Recurrence::inputs] = matmul(x_, swap_last(operand(call_[1], {sums, extent(x_, 2)}))) +
                                   (pick(biases, 0, 0) + inner_bias);
    operands[Recurrence::weights] = operand(call_[2], {sums, width_});
    operands[Recurrence::first_hidden] = operand(time_first(call_[5]), {batch, width_});
    if (rule.has_memory())
      operands[Recurrence::first_memory] = operand(time_first(call_[6]), {batch, units_});
    if (call_[7]) operands[Recurrence::extra] = operand(call_[7], {units_ * 3});
    if (call_[8]) operands[Recurrence::projection] = operand(call_[8], {width_, units_});
    if (lengths_) operands[Recurrence::lengths] = cast(lengths_, DType::int32);
    return results_of(ir::make<Recurrence>(operands, rule));
  }

  const Call& call_;
  CellRule rule_;
  std::string direction_;
  std::int64_t directions_;
  Value x_;
  Value width_;
  Value units_;
  Value lengths_;
  std::int64_t functions_per_way_;
  std::vector<GateFunction> functions_;
};

Values define_gru(const Call& call) {
  using Kind = CellRule::Kind;
  return Layer(call, call.flag("linear_before_reset") ? Kind::gru : Kind::gru_reset_first,
               {"Sigmoid", "Tanh"})
      .outputs();
}

auto lstm(CellRule::Kind kind) {
  return [kind](const Call& call) {
    call.ignore("hidden_size");
    return Layer(call, kind, {"Sigmoid", "Tanh", "Tanh"}).outputs();
  };
}

[[maybe_unused]] const bool has_recurrent_operators = ir::register_operators({
    {"GRU", define_gru},
    {"LSTM", lstm(CellRule::Kind::lstm)},
    {"RNN",
     [](const Call& call) { return Layer(call, CellRule::Kind::plain, {"Tanh"}).outputs(); }},
    // An LSTM with a ninth input, [direction, width, unit], that turns each output into the state.
    {"syclone.ProjectedLSTM", lstm(CellRule::Kind::projected_lstm)},
});

}  // namespace
}  // namespace syclone::ops
