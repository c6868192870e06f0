// Element-wise programs and copies on a GPU.
#include "ops/elementwise/map.hpp"

#include <algorithm>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/kernels.hpp"
#include "backends/gpu/lowerings/number.hpp"
#include "backends/gpu/primitives/strided_map.hpp"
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

bool launch_in_quads(Emitter& emit, const ops::PendingMap& map) {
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

bool launch_strided(Emitter& emit, const ops::PendingMap& map) {
  // Few elements are done soonest with a work-item each.
  constexpr std::uint32_t min_elements = 2048;
  if (map.outline.count < min_elements || map.type == DType::uint64) return false;
  visit_number(map.type, [&]<class T>(T) {
    emit.launch([map](Binder& bind) { return StridedMap<T>{map(bind)}; });
  });
  return true;
}

bool launch_map(Emitter& emit, const ops::PendingMap& map) {
  return launch_in_quads(emit, map) || launch_strided(emit, map);
}

/// The axis along which elements are adjacent, if it is long enough to fill half a tile.
std::optional<std::int64_t> long_dense_axis(const Layout& layout) {
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 1 && layout.shape[axis] >= Transpose<float>::side / 2) return axis;
  }
  return std::nullopt;
}

bool launch_transpose(Emitter& emit, const View& from, const View& to) {
  const bool are_floats = ops::computes_in_float(from.dtype) && ops::computes_in_float(to.dtype);
  if (!are_floats && from.dtype != to.dtype) return false;
  std::array layouts{from.layout.broadcast_to(to.shape()), to.layout};
  merge_axes(layouts);
  const auto down = long_dense_axis(layouts[0]);
  const auto across = long_dense_axis(layouts[1]);
  if (!down || !across || down == across) return false;
  Axes others = all_axes(layouts[0].rank());
  std::erase_if(others, [&](std::int64_t axis) { return axis == down || axis == across; });
  const auto launch = [&]<class T>(T) {
    const Transpose<T> outline{.input_at = Indexer(layouts[0].transposed(others)),
                               .output_at = Indexer(layouts[1].transposed(others)),
                               .input_stride = to_int32(layouts[0].strides[*across]),
                               .output_stride = to_int32(layouts[1].strides[*down]),
                               .matrices = to_int32(layouts[0].transposed(others).size()),
                               .rows = to_int32(layouts[0].shape[*down]),
                               .columns = to_int32(layouts[0].shape[*across])};
    emit.launch([=](Binder& bind) {
      Transpose<T> kernel = outline;
      kernel.input = bind.read(from);
      kernel.output = bind.write(to);
      if (from.dtype == DType::float64) kernel.input.type = kernel.output.type = DType::int64;
      return kernel;
    });
  };
  are_floats ? launch(float{}) : launch(std::int64_t{});
  return true;
}

[[maybe_unused]] const bool has_map =
    ops::tuned_map.add(kernels, launch_map) && ops::tuned_copy.add(kernels, launch_transpose);

}  // namespace
}  // namespace syclone::gpu
