// Launching reductions.
#pragma once

#include <array>
#include <optional>

#include "graph/lowering.hpp"
#include "kernels/function.hpp"

namespace syclone::ops {

struct Fold {
  Fn fn = Fn::add;
  bool mean = false;
};

/// Folds `given`, times `given_factors` of the same shape, along rising `axes`, which stay with an
/// extent of one. It computes in the arithmetic of `type`, and stores in `storage`.
ir::View launch_fold(ir::Emitter& emit, const Fold& fold, const ir::View& given, const Axes& axes,
                     DType type, DType storage, const std::optional<ir::View>& given_factors = {});

/// For each column of a dense matrix: the mean, the variance, and what rounding took from the mean.
/// Needs tuned kernels, and on a GPU whole quads of columns.
std::array<ir::View, 3> launch_moments(ir::Emitter& emit, const ir::View& matrix);

/// Likewise the sum of `weights`, and that of `weights * (matrix - centres)`.
std::array<ir::View, 2> launch_weighted_sums(ir::Emitter& emit, const ir::View& matrix,
                                             const ir::View& weights, const ir::View& centres);

}  // namespace syclone::ops
