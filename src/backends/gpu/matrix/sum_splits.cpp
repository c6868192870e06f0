// The second launch of a product whose sums are split.
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/products.hpp"

namespace syclone::gpu {

void run(const SumSplits& p, const WorkItem& item) {
  const std::uint32_t position = item.group() * SumSplits::group_size + item.thread();
  if (position >= static_cast<std::uint32_t>(p.size)) return;
  float sum = 0;
#pragma unroll 4
  for (int split = 0; split < p.splits; ++split) sum += p.partial[split * p.size + position];
  std::uint32_t row = position;
  p.output.store(position, p.epilogue(sum, p.row_length.peel(row), position));
}

namespace {
[[maybe_unused]] const bool has_sum_splits = register_kernels(KernelList<SumSplits>{});
}

}  // namespace syclone::gpu
