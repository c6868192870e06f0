// Element-wise programs on the CPU.
#include "backends/cpu/basic/map.hpp"

#include <algorithm>

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/units.hpp"
#include "ops/elementwise/tuned.hpp"

namespace syclone::cpu {
namespace {

/// Whether all that it reads, computes and writes is 0 or 1.
bool is_logical(const ops::PendingMap& map) {
  const auto is_truth = [](const View& view) { return view.dtype == DType::boolean; };
  const auto keeps_truths = [](const Program::Step& step) {
    return (step.fn == Fn::identity || (Fn::maximum <= step.fn && step.fn <= Fn::less_equal)) &&
           (step.constant == 0 || step.constant == 1);
  };
  return is_truth(map.output) && std::ranges::all_of(map.inputs, is_truth) &&
         std::ranges::all_of(map.outline.program.steps, keeps_truths);
}

/// The narrowest of the kernel's types that gives the results of `map.type`.
DType choose_arithmetic(const ops::PendingMap& map) {
  if (is_logical(map)) return DType::boolean;
  if (map.type == DType::boolean) return DType::float32;
  return map.type == DType::uint8 ? map.type : number_for(map.type);
}

bool launch_tuned_map(Emitter& emit, const ops::PendingMap& map) {
  if (map.type == DType::uint64) return false;
  emit.launch([map, arithmetic = choose_arithmetic(map), threads = emit.target().compute_units](
                  Binder& bind) { return Map(map(bind), arithmetic, threads); });
  return true;
}

[[maybe_unused]] const bool has_map = ops::tuned_map.add(kernels, launch_tuned_map);

}  // namespace
}  // namespace syclone::cpu
