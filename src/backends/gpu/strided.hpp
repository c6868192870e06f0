// The tuned GPU kernel for strided products, as the host sees it.
#pragma once

#include <cstdint>

#include "device/launch.hpp"
#include "ops/kernels/strided.hpp"

namespace syclone::gpu {

/// A work-group has a square tile of c, and passes slices of both factors through local memory.
template <class T>
struct StridedProduct {
  static constexpr int side = 64;
  static constexpr int slice = 16;
  static constexpr int pitch = side + 1;  ///< A transposing store meets no bank twice.
  static constexpr int group_side = 16;

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{problem.batches} * ceil_div(problem.m, side) * ceil_div(problem.n, side),
            group_side * group_side, 2 * slice * pitch * sizeof(T)};
  }

  StridedProblem<T> problem;
};

}  // namespace syclone::gpu
