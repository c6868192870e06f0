#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"

namespace syclone {

template <class T>
struct DistanceProblem {
  const T* x;  ///< [row][depth]
  const T* y;  ///< [depth][point]
  T* result;   ///< [row][point]
  std::int32_t rows;
  std::int32_t points;
  std::int32_t depth;
};

namespace portable {

template <class T>
struct Distances {
  DistanceProblem<T> p;
  Divisor points;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t row = index;
    const std::int32_t point = points.peel(row);
    T sum = 0;
    for (std::int64_t k = 0; k < p.depth; ++k) {
      const T gap = p.y[k * p.points + point] - p.x[std::int64_t{row} * p.depth + k];
      sum += gap * gap;
    }
    p.result[index] = sum;
  }
};

/// The second method of Wu, Lin and Weng (2004), which minimises p'Qp over the simplex by
/// coordinate descent. It stops where LIBSVM does, as models are expected to give LIBSVM's numbers.
/// An index is a row.
struct CouplePairs {
  const float* wins;  ///< [row][class][class]: the chance that the one beats the other.
  float* chances;     ///< [row][class]
  float* slopes;      ///< The same shape, for Qp.
  std::int32_t classes;
  std::uint32_t count;

  void operator()(std::uint32_t row) const {
    const std::int64_t k = classes;
    const float* r = wins + row * k * k;
    float* p = chances + row * k;
    float* slope = slopes + row * k;
    const auto q = [&](std::int64_t i, std::int64_t j) {
      if (i != j) return -r[i * k + j] * r[j * k + i];
      float sum = 0;
      for (std::int64_t other = 0; other < k; ++other) sum += r[other * k + i] * r[other * k + i];
      return sum;
    };
    for (std::int64_t i = 0; i < k; ++i) p[i] = 1.0F / static_cast<float>(k);
    for (std::int64_t sweep = 0; sweep < std::max<std::int64_t>(100, k); ++sweep) {
      float level = 0;
      for (std::int64_t i = 0; i < k; ++i) {
        slope[i] = 0;
        for (std::int64_t j = 0; j < k; ++j) slope[i] += q(i, j) * p[j];
        level += p[i] * slope[i];
      }
      bool is_settled = true;
      for (std::int64_t i = 0; i < k; ++i)
        is_settled = is_settled && math::fabs(slope[i] - level) < 0.005F / static_cast<float>(k);
      if (is_settled) return;
      for (std::int64_t i = 0; i < k; ++i) {
        const float curvature = q(i, i);
        const float step = (level - slope[i]) / curvature;
        const float scale = 1 / (1 + step);
        level = (level + step * (step * curvature + 2 * slope[i])) * scale * scale;
        p[i] += step;
        for (std::int64_t j = 0; j < k; ++j) {
          slope[j] = (slope[j] + step * q(i, j)) * scale;
          p[j] *= scale;
        }
      }
    }
  }
};

using pairs_kernels = KernelList<Distances<float>, Distances<double>, CouplePairs>;

}  // namespace portable
}  // namespace syclone
