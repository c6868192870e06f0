#include "backends/gpu/primitives/forest.hpp"

#include "backends/gpu/kernels/entry.hpp"

namespace syclone::gpu {

void run(const WalkForest& kernel, const WorkItem& item) {
  const ForestProblem<float>& p = kernel.p;
  const int size = kernel.group_size;
  const int rows = kernel.group_rows;
  const int thread = item.thread();
  const int own_row = thread & (rows - 1);
  const std::int64_t first_row = std::int64_t{item.group()} * rows;
  // The last row stands in for those past it.
  const float* x = p.x + std::min<std::int64_t>(first_row + own_row, p.rows - 1) * p.features;
  auto* const sums = item.local<CompensatedSum<float>>();  // [target][work-item]
  auto* const keys = reinterpret_cast<std::uint32_t*>(sums + p.targets * size);  // [feature][row]
  const int share = thread / rows;
  const int shares = size / rows;

  for (int target = 0; target < p.targets; ++target) sums[target * size + thread] = {0, 0};
  for (int feature = share; kernel.stages_keys && feature < p.features; feature += shares)
    keys[feature * rows + own_row] = ordered_key(x[feature]);
  item.barrier();

  for (int tree = share; tree < p.trees; tree += shares) {
    const TreeVote<float>* next = p.walk(tree, [&](std::uint32_t feature) {
      return kernel.stages_keys ? keys[feature * rows + own_row] : ordered_key(x[feature]);
    });
    for (bool is_done = false; !is_done;) {
      const TreeVote<float> vote = *next++;
      sums[vote.target() * size + thread].add(vote.weight);
      is_done = vote.is_last();
    }
  }

  for (int half = size / 2; half >= rows; half /= 2) {
    item.barrier();
    for (int target = 0; thread < half && target < p.targets; ++target) {
      CompensatedSum<float>& own = sums[target * size + thread];
      const CompensatedSum<float> other = sums[target * size + thread + half];
      own.add(other.sum);
      own.error += other.error;
    }
  }
  if (thread >= rows || first_row + thread >= p.rows) return;
  for (int target = 0; target < p.targets; ++target)
    p.scores[(first_row + thread) * p.targets + target] = sums[target * size + thread].total();
}

namespace {
[[maybe_unused]] const bool has_forest_kernels = register_kernels(KernelList<WalkForest>{});
}

}  // namespace syclone::gpu
