// Recurrent layers on Hopper, whose clusters hold a layer's weights in registers.
#include "backends/nvidia/sm90/recurrent.hpp"

#include <algorithm>

#include "backends/gpu/lowerings/recurrent.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::nvidia {
namespace {

template <class T>
bool launch_on_clusters(Lowering& lowering, const ops::RecurrentPass& pass) {
  using Kernel = gpu::HopperRecur<T>;
  const CellProblem& p = pass.cell->outline;
  const int cluster = Kernel{{p}}.cluster();
  if (cluster > std::min(Kernel::max_cluster, lowering.emitter().target().max_cluster_size))
    return false;
  const std::int64_t gap = cluster * Kernel::group_units - p.units;
  const ops::CellStage& stage = pass.stages.front();
  const View weights = lowering.prepared(
      stage.weights, "padded " + stage.name(), [&](Emitter& emit, const View& given) {
        const View rows = stage.arrange(given);
        const View blocks = ops::split_axis(ops::split_axis(rows, 1, rows.shape()[1] / p.units), 0,
                                            count_sums(stage.phase));
        return ops::pad(emit, blocks, {0, 0, 0, 0}, {0, gap, 0, gap},
                        gap == 0 ? given : ops::zero(emit, p.stored), p.stored);
      });
  gpu::launch_all_steps<Kernel>(lowering.emitter(), pass, weights);
  return true;
}

bool launch_recurrent_pass(Lowering& lowering, const ops::RecurrentPass& pass) {
  const DType stored = pass.cell->outline.stored;
  if (pass.stages.size() != 1 || !is_half(stored)) return false;
  return stored == DType::float16 ? launch_on_clusters<Float16>(lowering, pass)
                                  : launch_on_clusters<BFloat16>(lowering, pass);
}

[[maybe_unused]] const bool has_recurrence =
    ops::tuned_recurrent_pass.add(sm90_kernels, launch_recurrent_pass);

}  // namespace
}  // namespace syclone::nvidia
