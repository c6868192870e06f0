// Tree ensembles and distances on the CPU.
#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/ml/distances.hpp"
#include "backends/cpu/ml/forest.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/ml/forest.hpp"
#include "ops/ml/pairs.hpp"

namespace syclone::cpu {
namespace {

template <class T>
bool launch_forest_of(Emitter& emit, const ops::PendingForest& forest) {
  // Each block reads all trees, so it is as large as the L2 cache and an even share of rows allow.
  constexpr std::int64_t block_bytes = 256 << 10;
  constexpr std::int64_t walks = WalkForest<T>::walks;
  const std::int64_t row_bytes = WalkForest<T>::row_bytes(forest.features(), forest.targets());
  if (walks * row_bytes > std::int64_t{scratch_bytes}) return false;
  const std::int64_t rows = forest.rows();
  const std::int64_t blocks =
      round_up<std::int64_t>(ceil_div(rows * row_bytes, block_bytes), emit.target().compute_units);
  const std::int32_t block_rows = to_int32(round_up(ceil_div(rows, blocks), walks));
  emit.launch([=](Binder& bind) { return WalkForest<T>{forest.bound<T>(bind), block_rows}; });
  return true;
}

bool launch_forest(Emitter& emit, const ops::PendingForest& forest) {
  return forest.x.dtype == DType::float64 ? launch_forest_of<double>(emit, forest)
                                          : launch_forest_of<float>(emit, forest);
}

bool launch_distances(Emitter& emit, const ops::PendingDistances& distances) {
  ops::visit_wide(distances.x.dtype, [&]<class T>(T) {
    emit.launch([distances, threads = emit.target().compute_units](
                    Binder& bind) { return Distances<T>(distances.bound<T>(bind), threads); },
                distances.work());
  });
  return true;
}

[[maybe_unused]] const bool has_ml_kernels = ops::tuned_forest.add(kernels, launch_forest) &&
                                             ops::tuned_distances.add(kernels, launch_distances);

}  // namespace
}  // namespace syclone::cpu
