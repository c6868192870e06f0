#include "train/step.hpp"

#include "ops/build.hpp"
#include "runtime/state/stepper.hpp"
#include "train/rewrites/schedule.hpp"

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
  if (state.buckets) {
    program.add_output(state.buckets->append_deposits(program, gradients,
                                                      objective.measure(reported_count), report));
  } else {
    const Value outcome = updater.append(program, state.variables, objective.variables, gradients,
                                         objective.measure(reported_loss));
    program.add_output(ops::join({report, ops::cast(ops::flatten(outcome), report.dtype())}, 0));
  }
}

}  // namespace

Step compile_step(Objective objective, const State& state, const Updater& updater, Device& device,
                  const runtime::Settings& settings, int recomputed_thirds,
                  const std::vector<Tensor>& batch) {
  ir::Graph& graph = objective.program.graph();
  const Value report = objective.report(false);
  const ir::NodeId backward = graph.size();
  const Values gradients = objective.differentiate();
  const Phases phases{backward, graph.size()};
  std::vector<ir::Dims> shapes = runtime::input_shapes_of(graph);
  shapes.resize(batch.size());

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
  graph = schedule_step(
      graph, phases,
      {recomputed_thirds, batch.size(),
       recomputed_thirds > 0 ? runtime::bind_symbols(shapes, {batch}) : ir::SymbolValues()});
  step.run = objective.program.compile(device, settings);
  return step;
}

}  // namespace syclone::train
