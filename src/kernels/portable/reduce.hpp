#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/index.hpp"
#include "kernels/reduce.hpp"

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

/// Makes a mean and a variance of the sums of `PartialSumProblem::Kind::moments`.
struct FinishMoments {
  Source first_row;
  const float* sums;
  float* mean;
  float* variance;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    mean[index] = first_row.load<float>(index) + sums[index];
    variance[index] = greater(sums[count + index] - sums[index] * sums[index], 0.0F);
  }
};

using reduce_kernels = KernelList<Reduce<float>, Reduce<double>, Reduce<std::int64_t>,
                                  Reduce<std::uint64_t>, FinishMoments>;

}  // namespace syclone::portable
