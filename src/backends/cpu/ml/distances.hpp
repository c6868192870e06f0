// Squared distances on the CPU.
#pragma once

#include "backends/cpu/kernels.hpp"
#include "ops/ml/portable/pairs.hpp"

namespace syclone::cpu {

/// An item is a block of the result.
template <class T>
struct Distances : Chunked<DistanceProblem<T>> {
  static constexpr int block_rows = 32;
  static constexpr int block_points = 256;

  Distances(const DistanceProblem<T>& p, int threads)
      : Chunked<DistanceProblem<T>>{
            p,
            {std::int64_t{ceil_div(p.rows, block_rows)} * ceil_div(p.points, block_points),
             std::int64_t{std::min(p.rows, block_rows)} * block_points * p.depth / 16, threads}} {}
  void run(std::int64_t task) const;
};

}  // namespace syclone::cpu
