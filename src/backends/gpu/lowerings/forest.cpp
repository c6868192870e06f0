// Tree ensembles on a GPU.
#include "backends/gpu/primitives/forest.hpp"

#include <bit>

#include "backends/gpu/kernel_set.hpp"
#include "ops/ml/forest.hpp"

namespace syclone::gpu {
namespace {

bool launch_forest(Emitter& emit, const ops::PendingForest& forest) {
  constexpr int usual_local_bytes = 48 << 10;
  constexpr int min_group_size = 16;
  constexpr int groups_per_unit = 4;
  const int local_bytes = std::min(emit.target().local_bytes, usual_local_bytes);
  WalkForest outline{{.features = forest.features(), .targets = forest.targets()}, 256};
  while (outline.group_size > min_group_size && outline.sum_bytes() > local_bytes / 2)
    outline.group_size /= 2;
  if (forest.x.dtype != DType::float32 || outline.sum_bytes() > local_bytes) return false;

  // A group takes more rows once all units have work, or if there are too few trees to share out.
  const std::uint32_t for_units = forest.rows() / (groups_per_unit * emit.target().compute_units);
  const std::uint32_t for_trees = outline.group_size / forest.trees();
  outline.group_rows = to_int32(std::bit_floor(std::clamp<std::uint32_t>(
      std::max(std::min(for_units, 32U), for_trees), 1, outline.group_size)));
  outline.stages_keys = outline.sum_bytes() + outline.key_bytes() <= local_bytes;
  emit.launch([=](Binder& bind) {
    WalkForest kernel = outline;
    kernel.p = forest.bound<float>(bind);
    return kernel;
  });
  return true;
}

[[maybe_unused]] const bool has_forest = ops::tuned_forest.add(kernels, launch_forest);

}  // namespace
}  // namespace syclone::gpu
