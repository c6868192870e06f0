// Ensembles of trees on the CPU.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "ops/ml/portable/forest.hpp"

namespace syclone::cpu {

/// A task takes a block of rows through one tree after the other. It makes several walks at once
/// and without branches, so that neither mispredictions nor cache misses hold it up.
template <class T>
struct WalkForest {
  static constexpr int walks = 8;

  /// What a row takes of the scratch memory: the keys of its columns, and its sums.
  static std::int64_t row_bytes(std::int64_t features, std::int64_t targets) {
    return (1 + 2 * features) * sizeof(T) + targets * sizeof(double);
  }

  [[nodiscard]] std::int64_t tasks() const { return ceil_div(problem.rows, block_rows); }
  void run(std::int64_t task) const;

  ForestProblem<T> problem;
  std::int32_t block_rows;  ///< A multiple of `walks`.
};

}  // namespace syclone::cpu
