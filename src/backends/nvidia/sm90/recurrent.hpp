// A recurrent layer on Hopper's clusters, as the host sees it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/gpu/training.hpp"

namespace syclone::gpu {

/// A cluster has eight sequences. Each of its work-groups has 32 units, holds their weights in
/// registers, and sends its part of each left factor to the local memory of all.
/// The weights are halves of the type `T`, as [sum][unit][passed value][unit] with padded units.
template <class T>
struct HopperRecur : RecurProblem {
  static constexpr int sequences = 8;
  static constexpr int group_units = 32;
  static constexpr int group_size = sequences * group_units;
  static constexpr int max_cluster = 16;
  static constexpr int sum_stride = group_units + 4;  // Spreads the sequences over the banks.
  static constexpr int sum_bytes = 4 * sequences * sum_stride * sizeof(float);

  [[nodiscard]] int cluster() const { return std::max(ceil_div(cell.units, group_units), 2); }

  /// Of one sequence's left factor. Two neighbours cover all banks.
  [[nodiscard]] int left_bytes() const { return ((passed() * cluster()) | 1) * group_units * 2; }
  [[nodiscard]] Grid grid() const {
    return {.groups = std::int64_t{ceil_div(cell.batch, sequences)} * cluster(),
            .group_size = group_size,
            .local_bytes = 2 * sequences * left_bytes() + sum_bytes + vector_bytes,
            .cluster_size = cluster()};
  }
};

}  // namespace syclone::gpu
