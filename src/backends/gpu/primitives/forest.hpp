// Ensembles of trees on a GPU, as the host sees them.
#pragma once

#include <cstdint>

#include "device/launch.hpp"
#include "ops/ml/portable/forest.hpp"

namespace syclone::gpu {

/// A work-group has a few rows. Neighbouring work-items take those through the same trees, so they
/// mostly read the same nodes. Each has sums of its own in local memory, which spares atomics and
/// gives the same bits in every run.
struct WalkForest {
  ForestProblem<float> p;
  std::int32_t group_size;  ///< These two are powers of two.
  std::int32_t group_rows;
  bool stages_keys;  ///< Those of the rows' features then lie in local memory too.

  [[nodiscard]] std::int64_t sum_bytes() const { return std::int64_t{8} * p.targets * group_size; }
  [[nodiscard]] std::int64_t key_bytes() const { return std::int64_t{4} * p.features * group_rows; }

  [[nodiscard]] Grid grid() const {
    return {ceil_div(p.rows, group_rows), group_size,
            to_int32(sum_bytes() + (stages_keys ? key_bytes() : 0))};
  }
};

}  // namespace syclone::gpu
