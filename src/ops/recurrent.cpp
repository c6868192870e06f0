// RNN, GRU and LSTM. The inputs' share of all steps is one product; each step is a product with
// the state and one kernel.
#include <algorithm>
#include <cctype>

#include "kernels/portable/cell.hpp"
#include "ops/build.hpp"
#include "ops/map.hpp"
#include "ops/product.hpp"

namespace syclone::ops {
namespace {

using ir::View;
using portable::CellRule;
using portable::GateFunction;

/// One direction of a layer. Operands: the inputs' share [time, batch, gate * unit], the state's
/// weights [gate * unit, unit], the first states [state, batch, unit], `Cell::extra`, and the
/// lengths. The result holds each step's output, and then the last states.
struct Recurrence final : ir::Op {
  Recurrence(const CellRule& rule, bool backwards) : rule(rule), backwards(backwards) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims& states = operands[2].shape;
    return {operands[0].dtype, {operands[0].shape[0] + states[0], states[1], states[2]}};
  }

  View lower(ir::Lowering& lowering) const override {
    constexpr std::int64_t max_steps = 1'000'000;
    ir::Emitter& emit = lowering.emitter();
    const DType dtype = lowering.type().dtype;
    const View inputs = dense_input(lowering, 0, dtype);
    const View extra = dense_input(lowering, 3, dtype);
    const View lengths = dense_input(lowering, 4);
    const std::int64_t steps = inputs.shape()[0];
    require(steps <= max_steps, "the sequence is past the limit of ", max_steps, " steps");
    View result = emit.allocate(dtype, lowering.shape());
    const auto at = [](const View& view, std::int64_t index) {
      return view.with(view.layout.sliced(0, index, 1).axes(1, 3));
    };
    const View states = result.with(result.layout.sliced(0, steps, result.shape()[0] - steps));
    copy(emit, lowering.input(2), states);

    const auto launcher = ProductLauncher::make(lowering, {});
    const RightFactor weights{"recurrent weights", std::identity()};
    const auto multiply = [&](const View& state) {
      const View rows = launcher->rows(emit, state, false);
      ProductProblem p;
      p.m = static_cast<std::int32_t>(rows.shape()[0]);
      p.n = p.c_row_stride = static_cast<std::int32_t>(inputs.shape()[2]);
      p.depth = static_cast<std::int32_t>(rows.shape()[1]);
      p.a_row_stride = static_cast<std::int32_t>(rows.layout.strides[0]);
      View sums = emit.allocate(dtype, {p.m, p.n});
      launcher->launch(p, rows, weights, sums);
      return sums;
    };

    const View hidden = at(states, 0);
    const View memory = at(states, states.shape()[0] - 1);
    const auto units = static_cast<std::uint32_t>(hidden.shape()[1]);
    const auto run_cell = [&](const CellRule& step_rule, std::int64_t time, const View& from_state,
                              const View& from_reset_state) {
      visit_wide(dtype, [&]<class T>(T) {
        emit.launch([=, input = at(inputs, time), output = at(result, time)](ir::Binder& bind) {
          return portable::Cell<T>{step_rule,
                                   bind.read(input).as<T>(),
                                   bind.read(from_state).as<T>(),
                                   bind.read(from_reset_state).as<T>(),
                                   bind.read(extra).as<T>(),
                                   bind.read(lengths).as<std::int32_t>(),
                                   bind.write(hidden).as<T>(),
                                   bind.write(memory).as<T>(),
                                   bind.write(output).as<T>(),
                                   static_cast<std::int32_t>(time),
                                   units,
                                   static_cast<std::uint32_t>(input.shape()[1] / units),
                                   static_cast<std::uint32_t>(hidden.layout.size())};
        });
      });
    };
    CellRule reset = rule;
    reset.kind = CellRule::Kind::gru_reset;
    for (std::int64_t step = 0; step < steps; ++step) {
      const std::int64_t time = backwards ? steps - 1 - step : step;
      const View from_state = multiply(hidden);
      const bool resets_first = rule.kind == CellRule::Kind::gru_reset_first;
      if (resets_first) run_cell(reset, time, from_state, from_state);
      run_cell(rule, time, from_state, resets_first ? multiply(at(result, time)) : from_state);
    }
    return result;
  }

  CellRule rule;
  bool backwards;
};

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

struct Layer {
  CellRule::Kind kind;
  std::int64_t gates;
  std::int64_t states;
  std::vector<std::string> functions;

  std::vector<Value> operator()(const Call& call) const {
    const std::string direction =
        choice(call, "direction", {"forward", "reverse", "bidirectional"});
    const std::int64_t directions = direction == "bidirectional" ? 2 : 1;
    const auto time_first = [&](Value value) {
      return call.flag("layout") ? transpose(value, {1, 0, 2}) : value;
    };
    const Value x = widen(time_first(input_of_rank(call, 0, 3)));
    const Value batch = extent(x, 1);
    const Value units = extent(input_of_rank(call, 2, 3), 2);
    const Value width = units * static_cast<double>(gates);

    // Reshaping checks the sizes that the kernels rely on.
    const auto operand = [&](Value given, const std::vector<Sizes>& shape) {
      return given ? reshape_to(widen(given), shape) : filled(call.graph, 0, x.dtype(), shape);
    };
    const Value weights = operand(call[1], {directions, width, extent(x, 2)});
    const Value recurrent_weights = operand(call[2], {directions, width, units});
    const Value biases = operand(call[3], {directions, 2, width});
    const Value peepholes = operand(call[7], {directions, units * 3});
    const Value lengths =
        call[4] ? reshape_to(call[4], {batch}) : expand(cast(extent(x, 0), DType::int32), batch);
    std::vector<Value> first_states;
    for (std::size_t index = 5; std::ssize(first_states) < states; ++index) {
      first_states.push_back(
          operand(call[index] ? time_first(call[index]) : Value(), {directions, batch, units}));
    }

    std::vector<std::string> names = functions;
    if (directions == 2) names.insert(names.end(), functions.begin(), functions.end());
    const std::vector<GateFunction> all_functions = read_functions(call, names);
    const bool is_gru = kind == CellRule::Kind::gru;
    CellRule rule{is_gru && !call.flag("linear_before_reset") ? CellRule::Kind::gru_reset_first
                                                              : kind};
    rule.clip = call.get("clip", rule.clip);
    rule.couples_forget_gate = call.flag("input_forget");

    std::vector<Value> results;
    for (std::int64_t way = 0; way < directions; ++way) {
      std::copy_n(all_functions.begin() + way * std::ssize(functions), functions.size(),
                  rule.functions.begin());
      const Value inner_bias = pick(pick(biases, 0, way), 0, 1);
      const Value shared_bias =
          is_gru ? pad_axis(narrow(inner_bias, 0, 0, units * 2), 0, 0, units) : inner_bias;
      const Value inputs = matmul(x, transpose(pick(weights, 0, way), {1, 0})) +
                           (pick(pick(biases, 0, way), 0, 0) + shared_bias);
      results.push_back(ir::make<Recurrence>(
          {inputs, pick(recurrent_weights, 0, way), pick(stack(first_states, 1), 0, way),
           is_gru ? inner_bias : pick(peepholes, 0, way), lengths},
          rule, way == 1 || direction == "reverse"));
    }
    const Value all = cast(stack(results, 1), call[0].dtype());
    const Value steps = extent(x, 0);
    const Value y = narrow(all, 0, 0, steps);
    std::vector<Value> outputs{call.flag("layout") ? transpose(y, {2, 0, 1, 3}) : y};
    const Value last = narrow(all, 0, steps, extent(all, 0));
    for (std::int64_t state = 0; state < states; ++state)
      outputs.push_back(time_first(pick(last, 0, state)));
    return outputs;
  }
};

[[maybe_unused]] const bool registered = ir::register_operators({
    {"GRU",
     [](const Call& call) { return Layer{CellRule::Kind::gru, 3, 1, {"Sigmoid", "Tanh"}}(call); }},
    {"LSTM",
     [](const Call& call) {
       return Layer{CellRule::Kind::lstm, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}(call);
     }},
    {"RNN", [](const Call& call) { return Layer{CellRule::Kind::plain, 1, 1, {"Tanh"}}(call); }},
});

}  // namespace
}  // namespace syclone::ops
