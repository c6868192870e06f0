#include "backends/gpu/lowerings/recurrent.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::gpu {
namespace {

bool launch_recurrent_pass(Lowering& lowering, const ops::RecurrentPass& pass) {
  const CellProblem& p = pass.cell->outline;
  if (pass.stages.size() != 1 || p.units > max_group_size ||
      count_weights(p) * size_of(p.stored) > Recur::max_weight_bytes)
    return false;
  const ops::CellStage& stage = pass.stages.front();
  const View weights = lowering.prepared(
      stage.weights, "columns of " + stage.name(), [&](Emitter& emit, const View& given) {
        const View rows = stage.arrange(given);
        return ops::make_dense(emit, rows.with(rows.layout.transposed({1, 0})), p.stored);
      });
  launch_all_steps<Recur>(lowering.emitter(), pass, weights);
  return true;
}

[[maybe_unused]] const bool has_recurrence =
    ops::tuned_recurrent_pass.add(kernels, launch_recurrent_pass);

}  // namespace
}  // namespace syclone::gpu
