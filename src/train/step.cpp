#include "train/step.hpp"

#include "onnx/io/ports.hpp"
#include "ops/build.hpp"
#include "passes/passes.hpp"

namespace syclone::train {
namespace {

using ir::Value;
using ir::Values;

Values bind_variables(Program& program, const State& state) {
  Values inputs;
  for (const Variable& variable : state.variables) inputs.push_back(program.bind(variable.value));
  return inputs;
}

/// A program as far as it has the gradients.
struct Backward {
  Program program;
  Value report;
  Values gradients;
  Values variables;
};

/// Ends the first program at its gradients, and gives one that begins with them.
Backward continue_apart(Backward& first, const State& state) {
  Backward second{.gradients = first.gradients};
  const auto pass_on = [&](Value value, const ir::Type& type) {
    first.program.add_output(value);
    return second.program.open(interchange::describe("", type), type.shape);
  };
  second.report = pass_on(first.report, first.report.type());
  for (std::size_t index = 0; index < first.gradients.size(); ++index) {
    Value& gradient = second.gradients[index];
    if (gradient) gradient = pass_on(gradient, {gradient.dtype(), first.variables[index].shape()});
  }
  second.variables = bind_variables(second.program, state);
  return second;
}

void finish(Backward& backward, const State& state, const Updater& updater) {
  auto& [program, report, gradients, variables] = backward;
  const ir::NodeId first = program.graph().size();
  if (state.buckets) {
    const Value count = ops::pick(report, 0, reported_count);
    program.add_output(state.buckets->append_deposits(program, gradients, count, report));
  } else {
    const Value outcome = updater.append(program, state.variables, variables, gradients,
                                         ops::pick(report, 0, reported_loss));
    program.add_output(ops::join({report, ops::cast(ops::flatten(outcome), report.dtype())}, 0));
  }
  // Gradients are checked, and buckets sent, while the backward pass goes on.
  program.graph() = passes::hoist(program.graph(), first);
}

}  // namespace

Step compile_step(Objective objective, const State& state, const Updater& updater, Device& device,
                  const runtime::Settings& settings) {
  const Value report =
      objective.report(false);  // Before the backward pass, which deposits need not await.
  Values gradients = objective.differentiate();
  Backward backward{std::move(objective.program), report, std::move(gradients),
                    objective.variables};

  Step step;
  if (state.buckets) {
    std::vector<bool> exists;
    for (const Value gradient : backward.gradients) exists.push_back(static_cast<bool>(gradient));
    Program program;
    const Values variables = bind_variables(program, state);
    program.add_output(updater.append(program, state.variables, variables,
                                      state.buckets->read(program, exists), {}));
    step.update = program.compile(device, settings);
  }

  const ir::Graph& graph = backward.program.graph();
  bool has_control_flow = false;
  for (ir::NodeId id = 0; id < graph.size(); ++id)
    has_control_flow = has_control_flow || graph[id].op->is_control_flow();
  if (!has_control_flow) {
    finish(backward, state, updater);
    step.run = backward.program.compile(device, settings);
    return step;
  }
  // The interpreter changes nothing in place.
  Backward rest = continue_apart(backward, state);
  finish(rest, state, updater);
  step.run = [first = backward.program.compile(device, settings),
              second = rest.program.compile(device, settings)](std::vector<Tensor> batch) {
    return second(first(std::move(batch)));
  };
  return step;
}

}  // namespace syclone::train
