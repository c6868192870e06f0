// What the launches of all GPU kernels for sums of outer products share.
#pragma once

#include <algorithm>

#include "backends/gpu/lowerings/staging.hpp"
#include "ops/linalg/outer.hpp"

namespace syclone::gpu {

/// If there are too few tiles to fill the device, their sums are split until there are enough.
template <class Kernel>
View launch_outer_as(Emitter& emit, const ops::OuterFactors& factors, DType factor_type,
                     DType storage) {
  constexpr std::int64_t step_rows = 64;  // Whole steps of every kernel.
  constexpr std::int64_t min_steps = 4;
  const ops::PendingOuter outer{factors, align_rows(emit, factors.a, factor_type),
                                align_rows(emit, factors.b, factor_type)};
  const OuterProblem& p = outer.outline();
  const std::int64_t capacity = std::int64_t{2} * emit.target().compute_units / Kernel{p}.tiles();
  const std::int64_t splits =
      std::max<std::int64_t>(std::min(capacity, p.rows / (min_steps * step_rows)), 1);
  const std::int64_t split_rows = round_up(ceil_div<std::int64_t>(p.rows, splits), step_rows);
  return outer.launch(emit, to_int32(std::min(split_rows, max_elements)), storage,
                      [](const OuterProblem& bound) { return Kernel{bound}; });
}

}  // namespace syclone::gpu
