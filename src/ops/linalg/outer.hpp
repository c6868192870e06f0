// Launching sums of outer products.
#pragma once

#include <optional>

#include "device/lowering.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::ops {

struct OuterFactors {
  View a;  ///< [batch..., row, m]
  View b;  ///< [batch..., pixel, n], with the same batch shape.
  std::optional<Window> window{};
  float scale = 1;
};

/// Gives `OuterProblem`'s result as [batch..., m, tap, n], in `storage`. `type` is the graph's.
View launch_outer(Emitter& emit, const OuterFactors& factors, DType type, DType factor_type,
                      DType storage);

}  // namespace syclone::ops
