// Recurrent layers on a GPU, where a persistent kernel runs all steps in one launch.
#pragma once

#include "backends/gpu/training.hpp"
#include "ops/recurrent/recurrence_pass.hpp"

namespace syclone::gpu {

/// Of a cell with one stage.
inline std::int64_t count_weights(const CellProblem& p) {
  return std::int64_t{p.rule.gates()} * p.units * p.units;
}

/// Launches a pass of one stage on a kernel that derives from `RecurProblem`.
template <class Kernel>
void launch_all_steps(Emitter& emit, const ops::RecurrentPass& pass, const View& weights) {
  const CellProblem& p = pass.cell->outline;
  emit.launch([weights, cell = pass.cell, phase = pass.stages.front().phase](
                  Binder& bind) { return Kernel{{(*cell)(bind), phase, bind.read(weights).data}}; },
              {2.0 * pass.steps * p.batch * static_cast<double>(count_weights(p))});
}

}  // namespace syclone::gpu
