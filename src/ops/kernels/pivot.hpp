// Sums for a mean and a variance are taken of the differences from a pivot, one of the elements.
// Those are exact for a row of equal values, and keep their digits where the mean dwarfs the
// spread.
#pragma once

#include <array>
#include <cstdint>

#include "ops/kernels/math.hpp"

namespace syclone {

/// An element that is further from the mean than this share of it would lose more than it saves.
inline constexpr float pivot_reach = 0.25F;

/// False too for a mean whose sum has overflowed.
inline bool is_poor_pivot(float element, float mean) {
  return math::fabs(element - mean) > math::fabs(mean) * pivot_reach;
}

/// For a single pass, the pivot is the median of these rows, so that an outlier is not. They avoid
/// simple fractions, where a batch of images has its corners.
inline std::array<std::int64_t, 3> pivot_rows(std::int64_t rows) {
  return {rows * 49 >> 8, rows * 137 >> 8, rows * 211 >> 8};
}

inline float median(float a, float b, float c) {
  return greater(lesser(a, b), lesser(greater(a, b), c));
}

}  // namespace syclone
