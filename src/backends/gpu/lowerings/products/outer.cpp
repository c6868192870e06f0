// Sums of outer products on a GPU.
#include <algorithm>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "backends/gpu/training.hpp"
#include "ops/kernels/visit_float.hpp"
#include "ops/linalg/outer.hpp"

namespace syclone::gpu {
namespace {

/// If there are too few tiles to fill the device, their sums are split until there are enough.
std::int32_t choose_split_rows(const OuterProblem& p, const Target& target) {
  constexpr std::int64_t step_rows = Outer<Float16, true>::step_rows;
  constexpr std::int64_t min_steps = 4;
  const std::int64_t capacity =
      std::int64_t{2} * target.compute_units / Outer<float, false>{p}.tiles();
  const std::int64_t splits =
      std::max<std::int64_t>(std::min(capacity, p.rows / (min_steps * step_rows)), 1);
  return to_int32(
      std::min(round_up(ceil_div<std::int64_t>(p.rows, splits), step_rows), max_elements));
}

std::optional<View> launch_outer_tiles(Emitter& emit, const ops::OuterFactors& factors,
                                       DType factor_type, DType storage) {
  const ops::PendingOuter outer{factors, align_rows(emit, factors.a, factor_type),
                                align_rows(emit, factors.b, factor_type)};
  const auto launch = [&]<class Kernel>(KernelList<Kernel>) {
    return outer.launch(emit, choose_split_rows(outer.outline(), emit.target()), storage,
                        [](const OuterProblem& p) { return Kernel{p}; });
  };
  const bool on_matrix_unit = is_half(factor_type) && emit.target().has_matrix_unit(factor_type);
  View sums;
  visit_float(factor_type, [&]<class T>(T) {
    sums = on_matrix_unit ? launch(KernelList<Outer<T, true>>{})
                          : launch(KernelList<Outer<T, false>>{});
  });
  return sums;
}

[[maybe_unused]] const bool has_outer_tiles = ops::tuned_outer.add(kernels, launch_outer_tiles);

}  // namespace
}  // namespace syclone::gpu
