// Recurrent layers on the CPU, where one kernel does both a stage's product and its cell.
#include "backends/cpu/nn/recurrent.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/lowerings/packing.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/recurrent/recurrence_pass.hpp"

namespace syclone::cpu {
namespace {

void launch_cell_stage(Lowering& lowering, const ops::RecurrentPass& pass,
                       const ops::CellStage& stage, std::int32_t step) {
  const int sums = count_sums(stage.phase);
  const View weights =
      lowering.prepared(stage.weights, stage.name(), [&](Emitter& emit, const View& given) {
        return pack(emit, ops::split_axis(stage.arrange(given), 0, sums), 0, Words::floats);
      });
  const View left = stage.left_factor(*pass.cell, step);
  const std::int32_t units = stage.units(pass.cell->outline);
  const std::int32_t depth = to_int32(left.shape()[1]);
  Emitter& emit = lowering.emitter();
  emit.launch(
      [=, cell = pass.cell, phase = stage.phase,
       threads = emit.target().compute_units](Binder& bind) {
        return Recur{(*cell)(bind),
                     phase,
                     step,
                     bind.read(left).as<float>(),
                     to_int32(left.layout.strides[0]),
                     bind.read(weights).as<float>(),
                     units,
                     depth,
                     threads};
      },
      {2.0 * pass.cell->outline.batch * sums * units * depth});
}

bool launch_recurrent_pass(Lowering& lowering, const ops::RecurrentPass& pass) {
  for (std::int32_t step = 0; step < pass.steps; ++step) {
    for (const ops::CellStage& stage : pass.stages) launch_cell_stage(lowering, pass, stage, step);
  }
  return true;
}

[[maybe_unused]] const bool has_recurrence =
    ops::tuned_recurrent_pass.add(kernels, launch_recurrent_pass);

}  // namespace
}  // namespace syclone::cpu
