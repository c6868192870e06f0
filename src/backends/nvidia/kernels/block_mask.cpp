// Finds the blocks of scores that attention can leave out, or need not look up a bias or a mask
// for.
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/nvidia/attention.hpp"

namespace syclone::gpu {

void run(const FindBlockMask& p, const WorkItem& item) {
  constexpr int block = AttentionSchedule::block;
  constexpr int row_threads = FindBlockMask::row_threads;
  const auto group = item.item.get_group();
  const auto sub_group = item.item.get_sub_group();
  std::uint32_t batch = item.group();
  const int query =
      sycl::min(p.query_blocks.peel(batch) * block + item.thread() / row_threads, p.queries - 1);
  const float* const row =
      p.values.data.as<float>() + p.values.batch_at(batch) + query * p.values.row_stride;
  const int span_shift = BlockMask::span_shift(p.keys);

  BlockMask block_mask{};
  int sees = 0;
#pragma nounroll
  for (int first = 0; first < p.keys; first += block) {
    bool is_needed = false;
    bool is_altered = false;
#pragma unroll
    for (int column = 0; column < block; column += row_threads) {
      const float x = row[sycl::min(first + column + item.thread() % row_threads, p.keys - 1)];
      const float bias = !p.is_mask ? x : x != 0 ? 0 : p.filler;
      is_needed |= !(bias <= BlockMask::hidden);
      is_altered |= (x == 0) == p.is_mask;
      sees |= bias > BlockMask::visible ? 1 : 0;
    }
    block_mask.needed |= std::uint64_t{is_needed} << (first >> span_shift);
    block_mask.altered |= std::uint64_t{is_altered} << (first >> span_shift);
  }
  for (int distance = 1; distance < row_threads; distance *= 2)
    sees |= sycl::permute_group_by_xor(sub_group, sees, distance);
  // A query that sees nothing spreads its weight over the hidden keys.
  if (sees == 0) block_mask.needed = ~0ULL;

  for (int distance = 1; distance < item.sub_group_size(); distance *= 2) {
    block_mask.needed |= sycl::permute_group_by_xor(sub_group, block_mask.needed, distance);
    block_mask.altered |= sycl::permute_group_by_xor(sub_group, block_mask.altered, distance);
  }
  auto* const parts = item.local<BlockMask>();
  if (item.lane() == 0) parts[item.sub_group()] = block_mask;
  item.barrier();
  if (!group.leader()) return;
  for (int part = 1; part < item.group_size() / item.sub_group_size(); ++part) {
    block_mask.needed |= parts[part].needed;
    block_mask.altered |= parts[part].altered;
  }
  p.block_masks[item.group()] = block_mask;
}

namespace {
[[maybe_unused]] const bool has_block_mask_kernels = register_kernels(KernelList<FindBlockMask>{});
}

}  // namespace syclone::gpu
