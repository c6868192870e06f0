// A sparse tensor of any order, with a dense matrix for each of its axes.
#pragma once

#include <array>
#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/run.hpp"
#include "ops/kernels/sparse.hpp"

namespace syclone::portable {

template <class T, int Width>
void multiply_lanes(Run<T, Width>& product, const T* from) {
  const auto loaded = *reinterpret_cast<const Run<T, Width>*>(from);
  SYCLONE_UNROLL
  for (int lane = 0; lane < Width; ++lane) product[lane] *= loaded[lane];
}

/// An index is a block, and a run of `Width` columns.
template <class T, int Width>
struct TimesFactors {
  using Lanes = Run<T, Width>;

  TimesFactorsProblem<T> problem;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t column = runs.peel(index) * Width;
    const RowBlock block = problem.first.rows.blocks[index];
    problem.first.for_each_row(block, [&](std::int32_t first, std::int32_t end, T* to) {
      *reinterpret_cast<Lanes*>(to + column) = sum(first, end, column);
    });
  }

  /// The last entry stands in for those past it, whose terms are left out.
  [[nodiscard]] Lanes sum(std::int32_t first, std::int32_t end, std::int32_t column) const {
    constexpr int in_flight = 4;
    const TimesDenseProblem<T>& p = problem.first;
    Lanes sums{};
    for (; first < end; first += std::min(in_flight, end - first)) {
      const auto entry = [&](int ahead) { return first + std::min(ahead, end - first - 1); };
      std::array<Lanes, in_flight> terms;
      std::array<T, in_flight> values;
      SYCLONE_UNROLL
      for (int ahead = 0; ahead < in_flight; ++ahead) {
        values[ahead] = p.values[entry(ahead)];
        terms[ahead] = *reinterpret_cast<const Lanes*>(
            p.x + std::int64_t{p.indices[entry(ahead)]} * p.x_stride + column);
      }
      for (int factor = 0; factor < problem.others.count; ++factor) {
        SYCLONE_UNROLL
        for (int ahead = 0; ahead < in_flight; ++ahead)
          multiply_lanes(terms[ahead], problem.others.row(factor, entry(ahead)) + column);
      }
      SYCLONE_UNROLL
      for (int ahead = 0; ahead < in_flight; ++ahead) {
        if (ahead >= end - first) continue;
        SYCLONE_UNROLL
        for (int lane = 0; lane < Width; ++lane) sums[lane] += values[ahead] * terms[ahead][lane];
      }
    }
    return sums;
  }
};

/// An index is an entry.
template <class T, int Width>
struct SampleFactors {
  SampleFactorsProblem<T> problem;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const Factors<T>& factors = problem.factors;
    T sum = 0;
    for (std::int32_t column = 0; column < factors.columns; column += Width) {
      auto product = *reinterpret_cast<const Run<T, Width>*>(factors.row(0, index) + column);
      for (int factor = 1; factor < factors.count; ++factor)
        multiply_lanes(product, factors.row(factor, index) + column);
      SYCLONE_UNROLL
      for (const T term : product) sum += term;
    }
    problem.result[index] = sum;
  }
};

using factors_kernels =
    KernelList<TimesFactors<float, 1>, TimesFactors<float, 4>, TimesFactors<double, 1>,
               TimesFactors<double, 2>, SampleFactors<float, 1>, SampleFactors<float, 4>,
               SampleFactors<double, 1>, SampleFactors<double, 2>>;

}  // namespace syclone::portable
