// Non-maximum suppression on a GPU.
#include "backends/gpu/primitives/suppress.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "ops/nn/suppress.hpp"

namespace syclone::gpu {
namespace {

bool launch_suppress(Emitter& emit, const ops::PendingSuppress& pending) {
  // Where few may be kept, comparing with those alone is quicker than comparing all pairs.
  constexpr std::int64_t few_kept = 128;
  constexpr std::int64_t max_overlap_words = 4 << 20;
  const std::int64_t boxes = pending.scores.shape()[2];
  const std::int64_t rows = pending.scores.layout.size() / boxes;
  const std::int64_t capacity = pending.kept.shape()[2];
  const auto chunks = ceil_div<std::int64_t>(boxes, RankedBoxes::chunk);
  const auto ranked = [=, order = pending.rank_boxes(emit)](Binder& bind) {
    return RankedBoxes{pending(bind), bind.read(order).as<std::int32_t>(), to_int32(rows)};
  };
  if (capacity <= few_kept || chunks > Suppress::max_chunks_with_overlaps ||
      rows * chunks * boxes > max_overlap_words) {
    emit.launch([=, kept = emit.allocate(DType::float32, {rows, capacity, 4})](Binder& bind) {
      return Suppress{ranked(bind), nullptr, bind.write(kept).as<float>()};
    });
    return true;
  }
  const View overlaps = emit.allocate(DType::uint64, {rows, chunks, boxes});
  emit.launch([=](Binder& bind) {
    return FindOverlaps{ranked(bind), bind.write(overlaps).as<std::uint64_t>()};
  });
  emit.launch([=](Binder& bind) {
    return Suppress{ranked(bind), bind.read(overlaps).as<std::uint64_t>(), nullptr};
  });
  return true;
}

[[maybe_unused]] const bool has_suppress = ops::tuned_suppress.add(kernels, launch_suppress);

}  // namespace
}  // namespace syclone::gpu
