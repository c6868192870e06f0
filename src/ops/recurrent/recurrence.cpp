// What a recurrence means: its shapes, its gradient, and its twin, which is a loop.
#include "ops/recurrent/recurrence.hpp"

#include <cmath>

#include "ops/build.hpp"
#include "ops/control.hpp"

namespace syclone::ops {
namespace {

using CellKind = CellRule::Kind;

Value apply_gate(const GateFunction& f, Value x) {
  using Kind = GateFunction::Kind;
  const ir::Attributes alpha{{"alpha", f.alpha}};
  switch (f.kind) {
    case Kind::sigmoid: return apply(Fn::sigmoid, {x});
    case Kind::tanh: return apply(Fn::tanh, {x});
    case Kind::relu: return invoke("Relu", {x});
    case Kind::affine: return x * f.alpha + f.beta;
    case Kind::leaky_relu: return invoke("LeakyRelu", {x}, alpha);
    case Kind::thresholded_relu: return keep_if(less(like(x, f.alpha), x), x);
    case Kind::scaled_tanh: return apply(Fn::tanh, {x * f.beta}) * f.alpha;
    case Kind::hard_sigmoid:
      return invoke("HardSigmoid", {x}, {{"alpha", f.alpha}, {"beta", f.beta}});
    case Kind::elu: return invoke("Elu", {x}, alpha);
    case Kind::softsign: return x / (apply(Fn::abs, {x}) + 1);
    default: return invoke("Softplus", {x});
  }
}

/// The next hidden state, and memory if there is one. `in` has one step's part of each operand.
Values decompose_step(const CellRule& rule, const Values& in) {
  const Value hidden = in[Recurrence::first_hidden];
  const Value extra = in[Recurrence::extra];
  const auto part = [&](Value all, int index, int count, std::int64_t axis = -1) {
    const Value size = extent(all, axis) / count;
    return narrow(all, axis, size * index, size * (index + 1));
  };
  const auto gate = [&](int function, Value x) {
    if (std::isfinite(rule.clip)) x = clamp(x, like(x, -rule.clip), like(x, rule.clip));
    return apply_gate(rule.functions.at(function), x);
  };
  const auto input = [&](int index) { return part(in[Recurrence::inputs], index, rule.gates()); };
  const auto recalled = [&](int index, Value state) {
    return matmul(state, swap_last(part(in[Recurrence::weights], index, rule.gates(), 0)));
  };
  const auto sum = [&](int index) { return input(index) + recalled(index, hidden); };

  if (rule.kind == CellKind::plain) return {gate(0, sum(0))};
  if (!rule.has_memory()) {
    const Value retain = gate(0, sum(0));
    const Value reset = gate(0, sum(1));
    const Value past = rule.kind == CellKind::gru ? reset * (recalled(2, hidden) + extra)
                                                  : recalled(2, reset * hidden);
    return {(1 - retain) * gate(1, input(2) + past) + retain * hidden};
  }
  const auto peeping = [&](int index, Value memory) {
    return gate(0, extra.rank() == 0 ? sum(index) : sum(index) + part(extra, index, 3) * memory);
  };
  const Value old = in[Recurrence::first_memory];
  const Value admit = peeping(0, old);
  const Value memory =
      (rule.couples_forget_gate ? 1 - admit : peeping(2, old)) * old + admit * gate(1, sum(3));
  const Value output = peeping(1, memory) * apply_gate(rule.functions[2], memory);
  return {rule.has_inner() ? matmul(output, swap_last(in[Recurrence::projection])) : output,
          memory};
}

}  // namespace

ir::Type Recurrence::infer(const ir::Operands& operands) const {
  const DType dtype = operands[inputs].dtype;
  const ir::Dim& steps = operands[inputs].shape[0];
  const ir::Dim& batch = operands[first_hidden].shape[0];
  const ir::Dim& width = operands[first_hidden].shape[1];
  const ir::Dim& units = rule.has_memory() ? operands[first_memory].shape[1] : width;
  const auto optional = [&](bool exists, const ir::Dim& count) {
    return ir::Type{dtype, exists ? ir::Dims{count, batch, units} : ir::Dims{}};
  };
  return {.dtype = dtype,
          .items = {{dtype, {steps + 1, batch, width}},
                    optional(rule.has_memory(), steps + 1),
                    {dtype, {steps, batch, units * rule.taped()}},
                    optional(rule.has_inner(), steps)}};
}

Values Recurrence::gradients(const Pullback& p) const {
  Values operands = p.result.inputs();
  const Values results = results_of(p.result);
  operands.insert(operands.end(), results.begin(), results.end());
  operands.push_back(or_zeros(p.seeds[hidden], results[hidden]));
  operands.push_back(p.seeds[memory] ? p.seeds[memory] : like(results[hidden], 0));
  return results_of(ir::make<RecurrenceGradient>(operands, rule));
}

Value Recurrence::decompose(Value result) const {
  const Values operands = result.inputs();
  const auto in_order = [&](Value x) { return rule.backwards ? flip(x, 0) : x; };
  const Value steps = extent(operands[inputs], 0);
  Values first{operands[first_hidden]};
  if (rule.has_memory()) first.push_back(operands[first_memory]);
  const Values looped =
      loop({steps, first, {in_order(operands[inputs]), in_order(iota(steps))}},
           [&](Body& body, const Values& arguments) {
             Values in(operand_count);
             for (const Operand fixed : {weights, extra, projection, lengths})
               in[fixed] = body.capture(operands[fixed]);
             in[inputs] = arguments[first.size()];
             std::copy_n(arguments.begin(), first.size(), in.begin() + first_hidden);
             Values next = decompose_step(rule, in);
             for (std::size_t state = 0; in[lengths].rank() != 0 && state < next.size(); ++state) {
               const Value is_active = less(arguments.back(), cast(in[lengths], DType::int64));
               next[state] = select(unsqueeze(is_active, {1}), next[state], arguments[state]);
             }
             Values twice = next;
             twice.insert(twice.end(), next.begin(), next.end());
             return twice;
           });
  Values results(result_count, like(first.front(), 0));
  for (std::size_t state = 0; state < first.size(); ++state)
    results[state] =
        in_order(join({unsqueeze(first[state], {0}), looped[first.size() + state]}, 0));
  // The gradient's twin computes the steps again, so only the types of these matter.
  results[tape] = zeros_like(join(Values(rule.taped(), looped.back()), 2));
  if (rule.has_inner()) results[inner] = zeros_like(looped.back());
  return ir::make<ir::Tuple>(results);
}

ir::Type RecurrenceGradient::infer(const ir::Operands& operands) const {
  ir::Type type{operands[0].dtype};
  for (std::size_t index = 0; index < Recurrence::lengths; ++index)
    type.items.push_back({operands[index].dtype, operands[index].shape});
  return type;
}

Value RecurrenceGradient::decompose(Value result) const {
  Values operands = result.inputs();
  const Value memory_seed = operands[first_seed + Recurrence::memory];
  Pullback p{
      .seeds = {operands[first_seed], memory_seed.rank() == 0 ? Value() : memory_seed, {}, {}}};
  operands.resize(Recurrence::operand_count);
  for (const Value operand : operands)
    p.wanted.push_back(is_float(operand.dtype()) && operand.rank() > 0);
  p.result = ir::make<Recurrence>(operands, rule);
  Values found = p.result.node().op->Op::gradients(p);
  found.resize(Recurrence::lengths);
  for (std::size_t index = 0; index < found.size(); ++index)
    found[index] = or_zeros(found[index], operands[index]);
  return ir::make<ir::Tuple>(found);
}

}  // namespace syclone::ops
