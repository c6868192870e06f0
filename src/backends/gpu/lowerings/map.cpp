// Element-wise programs on a GPU.
#include "ops/elementwise/map.hpp"

#include <algorithm>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/kernels.hpp"
#include "ops/elementwise/tuned.hpp"

namespace syclone::gpu {
namespace {

/// Whether work-items can load or store the view in aligned runs of four elements.
bool moves_in_quads(const View& view, bool may_broadcast) {
  const Layout& layout = view.layout;
  const auto is_whole = [](std::int64_t count) { return count % quad == 0; };
  if ((!ops::computes_in_float(view.dtype) && view.dtype != DType::boolean) ||
      !is_whole(layout.shape.back())) {
    return false;
  }
  if (layout.strides.back() == 0) return may_broadcast;
  return layout.strides.back() == 1 && is_whole(layout.offset) &&
         std::all_of(layout.strides.begin(), layout.strides.end() - 1, is_whole);
}

bool launch_tuned_map(Emitter& emit, const ops::PendingMap& map) {
  if (!map.is_fusible() || !map.fits_float() || !moves_in_quads(map.output, false) ||
      !std::ranges::all_of(map.inputs, [](const View& view) { return moves_in_quads(view, true); }))
    return false;
  const Target& target = emit.target();
  // Long work-items pay once their groups fill the device.
  if (map.outline.count / LongMap::group_elements < 4U * target.compute_units) {
    emit.launch([map](Binder& bind) { return ShortMap{map(bind)}; });
  } else if (target.local_memory_is_fast) {
    emit.launch([map](Binder& bind) { return LongMap{map(bind)}; });
  } else {
    emit.launch([map](Binder& bind) { return LoneMap{map(bind)}; });
  }
  return true;
}

[[maybe_unused]] const bool has_map = ops::tuned_map.add(kernels, launch_tuned_map);

}  // namespace
}  // namespace syclone::gpu
