// Launching reductions.
#pragma once

#include <array>
#include <optional>

#include "device/lowering.hpp"
#include "ops/kernels/function.hpp"

namespace syclone::ops {

struct Reduction {
  Fn fn = Fn::add;
  bool mean = false;
};

/// Reduces `given`, times `given_factors` of the same shape, along rising `axes`, which stay with
/// an extent of one. It computes in the arithmetic of `type`, and stores in `storage`.
View launch_reduction(Emitter& emit, const Reduction& reduction, const View& given,
                      const Axes& axes, DType type, DType storage,
                      const std::optional<View>& given_factors = {});

/// For each column of a dense matrix: the mean, the variance, and what rounding took from the mean.
/// Needs a `Reducer` whose partial sums take so many columns.
std::array<View, 3> launch_moments(Emitter& emit, const View& matrix);

/// Likewise the sum of `weights`, and that of `weights * (matrix - centres)`.
std::array<View, 2> launch_weighted_sums(Emitter& emit, const View& matrix, const View& weights,
                                         const View& centres);

}  // namespace syclone::ops
