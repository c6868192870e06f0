// Element-wise programs on the CPU.
#include <utility>

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/kernels.hpp"
#include "ops/elementwise/tuned.hpp"

namespace syclone::cpu {
namespace {

/// The kernel pays for each run along the innermost axis, so a short axis is moved outwards.
ops::PendingMap lengthen_runs(const ops::PendingMap& map) {
  constexpr std::int64_t short_run = 8;
  const Extents& shape = map.output.shape();
  if (shape.size() < 2 || shape.back() >= short_run || shape.end()[-2] <= shape.back()) return map;
  Axes order = all_axes(std::ssize(shape));
  std::swap(order.end()[-1], order.end()[-2]);
  std::vector<View> inputs = map.inputs;
  for (View& input : inputs) input.layout = input.layout.transposed(order);
  return {map.outline.program, map.type, std::move(inputs),
          map.output.with(map.output.layout.transposed(order))};
}

bool launch_tuned_map(Emitter& emit, const ops::PendingMap& given) {
  const bool in_double = given.type == DType::float64;
  if (!given.is_fusible() || !(in_double || given.fits_float())) return false;
  emit.launch([map = lengthen_runs(given), in_double, threads = emit.target().compute_units](
                  Binder& bind) { return Map(map(bind), in_double, threads); });
  return true;
}

[[maybe_unused]] const bool has_map = ops::tuned_map.add(kernels, launch_tuned_map);

}  // namespace
}  // namespace syclone::cpu
