#include "train/step.hpp"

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

/// Appends the update, or the deposits that an update will later read, and the step's output.
void finish(Objective& objective, Value report, const Values& gradients, const State& state,
            const Updater& updater) {
  Program& program = objective.program;
  const ir::NodeId first = program.graph().size();
  if (state.buckets) {
    const Value count = ops::pick(report, 0, reported_count);
    program.add_output(state.buckets->append_deposits(program, gradients, count, report));
  } else {
    const Value outcome = updater.append(program, state.variables, objective.variables, gradients,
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
  const Values gradients = objective.differentiate();

  Step step;
  if (state.buckets) {
    std::vector<bool> exists;
    for (const Value gradient : gradients) exists.push_back(static_cast<bool>(gradient));
    Program program;
    const Values variables = bind_variables(program, state);
    program.add_output(updater.append(program, state.variables, variables,
                                      state.buckets->read(program, exists), {}));
    step.update = program.compile(device, settings);
  }

  finish(objective, report, gradients, state, updater);
  step.run = objective.program.compile(device, settings);
  return step;
}

}  // namespace syclone::train
