// Sizes and launches `gpu::HopperAttention`.
#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/lowerings/attention.hpp"
#include "backends/nvidia/lowerings/stacks.hpp"

namespace syclone::nvidia {
namespace {

template <class T, int Depth>
void launch_tiles(Emitter& emit, const ops::PendingAttention& pending,
                  const std::array<Stack, 3>& stacks) {
  using Kernel = gpu::HopperAttention<T, Depth>;
  constexpr std::int64_t cached_bytes = 24 << 20;
  const AttentionProblem& p = pending.outline;
  const std::int32_t query_tiles = ceil_div(p.queries, Kernel::tile_queries);
  const std::int32_t tiles = p.batches * query_tiles;
  // Only tiles of unequal work gain from an order across batches.
  const std::int64_t fitting =
      p.scoring.is_causal ? cached_bytes / (std::int64_t{p.keys} * Depth * 4) * p.sharing : 1;
  const std::int64_t section = ceil_div<std::int64_t>(
      p.batches, ceil_div<std::int64_t>(p.batches, std::max<std::int64_t>(fitting, 1)));
  emit.launch(
      [=, groups = std::min(tiles, emit.target().compute_units)](Binder& bind) {
        Kernel kernel{.problem = pending(bind),
                      .section_tiles = Divisor(section * query_tiles),
                      .section_batches = Divisor(section),
                      .last_section_batches = Divisor(pending.outline.batches % section),
                      .query_tiles = query_tiles,
                      .tiles = tiles,
                      .groups = groups,
                      .counter = bind.arrival_counters()};
        for (std::size_t index = 0;
             const Source& data :
             {kernel.problem.q.data, kernel.problem.k.data, kernel.problem.v.data}) {
          gpu::TensorMap& map = kernel.maps.at(index) = stacks.at(index).map;
          map.dtype = data.type;
          map.data = data.data;
          map.box_rows = index == 0 ? Kernel::tile_queries : Kernel::block_keys;
          kernel.stacks.at(index) = stacks.at(index).axes;
          ++index;
        }
        return kernel;
      },
      pending.work());
}

template <class T>
void launch_by_depth(Emitter& emit, const ops::PendingAttention& pending,
                     const std::array<Stack, 3>& stacks) {
  const int depth = std::max(pending.outline.depth, pending.outline.value_depth);
  (depth <= 64    ? launch_tiles<T, 64>
   : depth <= 128 ? launch_tiles<T, 128>
                  : launch_tiles<T, 256>)(emit, pending, stacks);
}

bool attend_on_hopper(Emitter& emit, const ops::PendingAttention& pending) {
  constexpr int min_queries = 256;  // Fewer fill the device better in smaller tiles.
  const AttentionProblem& p = pending.outline;
  const bool has_only_factors = pending.inputs.size() == 3;
  if (!has_only_factors || !(p.scoring.scale > 0) ||
      (p.queries < min_queries && std::max(p.depth, p.value_depth) <= 128))
    return false;
  const auto q = stack_of(p.q, p.queries, p.depth);
  const auto k = stack_of(p.k, p.keys, p.depth);
  const auto v = stack_of(p.v, p.keys, p.value_depth);
  if (!q || !k || !v) return false;
  (pending.inputs.front().second.dtype == DType::float16
       ? launch_by_depth<Float16>
       : launch_by_depth<BFloat16>)(emit, pending, {*q, *k, *v});
  return true;
}

[[maybe_unused]] const bool has_hopper_attention =
    faster_attention.add(sm90_kernels, attend_on_hopper);

}  // namespace
}  // namespace syclone::nvidia
