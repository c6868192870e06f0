// A sparse tensor of any order, with dense matrices of one width that each go with one of its axes.
// Each of the two is the other's gradient.
#pragma once

#include "ops/kernels/sparse.hpp"
#include "ops/sparse/sparse.hpp"

namespace syclone::ops {

inline constexpr int max_factors = Factors<float>::max_count - 1;

/// MTTKRP: `result[i, r]` sums `a[i, j, k, ...] * factors[0][j, r] * factors[1][k, r] * ...`.
Value multiply_factors(const Sparse& a, const Values& factors);

/// For each entry, the sum over r of `factors[0][i, r] * factors[1][j, r] * ...`. There are at
/// least two.
Value sample_factors(const Pattern& pattern, const Values& factors);

}  // namespace syclone::ops
