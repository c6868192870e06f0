#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/pivot.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone::portable {

template <class T>
struct Reduce {
  ReduceProblem problem;
  std::uint32_t count = problem.outer * problem.inner;

  void operator()(std::uint32_t index) const {
    // Folding block by block keeps the rounding error of a long sum small.
    constexpr std::int64_t block = 1024;
    const ReduceProblem& p = problem;
    const std::int64_t first = std::int64_t{index / p.inner} * p.length * p.inner + index % p.inner;
    T total = neutral_element<T>(p.fn);
    for (std::int64_t start = 0; start < p.length; start += block) {
      T part = neutral_element<T>(p.fn);
      for (auto step = start; step < std::min<std::int64_t>(start + block, p.length); ++step) {
        part = fold(p.fn, part, p.input.load<T>(first + step * p.inner));
      }
      total = fold(p.fn, total, part);
    }
    p.output.store(index, p.mean ? apply(Fn::div, total, static_cast<T>(p.length)) : total);
  }
};

/// What `PartialSumProblem::Kind::moments` has taken off a column of a dense matrix.
inline float pivot_of(const Source& matrix, std::int64_t rows, std::int64_t columns,
                      std::int64_t column) {
  const auto places = pivot_rows(rows);
  const auto load = [&](int index) { return matrix.load<float>(places[index] * columns + column); };
  return median(load(0), load(1), load(2));
}

/// Makes a mean and a variance of the sums of `PartialSumProblem::Kind::moments`.
struct FinishMoments {
  Source matrix;
  std::int64_t rows;
  const float* sums;
  float* mean;
  float* variance;
  float* residue;  ///< What rounding took from the mean.
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const float pivot = pivot_of(matrix, rows, count, index);
    const float offset = sums[index];
    const float rounded = pivot + offset;
    mean[index] = rounded;
    variance[index] = greater(sums[count + index] - offset * offset, 0.0F);
    residue[index] = pivot - rounded + offset;
  }
};

/// Moves the same sums with factors from the pivots to `centres`.
struct FinishWeightedSums {
  Source matrix;
  std::int64_t rows;
  const float* sums;
  const float* centres;
  float* weights;
  float* products;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const float distance = pivot_of(matrix, rows, count, index) - centres[index];
    weights[index] = sums[index];
    products[index] = sums[count + index] + distance * sums[index];
  }
};

using reduce_kernels = KernelList<Reduce<float>, Reduce<double>, Reduce<std::int64_t>,
                                  Reduce<std::uint64_t>, FinishMoments, FinishWeightedSums>;

}  // namespace syclone::portable
