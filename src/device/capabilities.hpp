// What a device can do, stated without its brand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "syclone/tensor.hpp"

namespace syclone {

/// One instruction of a matrix unit, which adds the product of [m, k] and [k, n] to [m, n].
struct MatrixShape {
  DType dtype;  ///< Of the factors. float32 stands for tf32.
  int m, n, k;
  int lanes;  ///< The size of the sub-group that issues it.

  bool operator==(const MatrixShape&) const = default;
};

/// Plain data, and cheap to copy: the lists belong to the device, which outlives all its users.
struct Capabilities {
  int compute_units = 1;              ///< Threads on a CPU, multiprocessors on a GPU.
  int local_bytes = 0;                ///< The most local memory that a work-group can have.
  bool local_memory_is_fast = false;  ///< Else it is ordinary memory, as on a CPU.
  int vector_width = 1;               ///< The floats that one work-item's instruction takes.
  int max_cluster_size = 1;           ///< The most work-groups that can share their local memory.
  std::span<const int> sub_group_sizes{};
  std::span<const MatrixShape> matrix_shapes{};  ///< Those that its back end has kernels for.
  bool has_float64 = true;
  std::size_t max_allocation_bytes = std::numeric_limits<std::size_t>::max();

  [[nodiscard]] bool has_matrix_unit(DType dtype) const {
    return std::ranges::find(matrix_shapes, dtype, &MatrixShape::dtype) != matrix_shapes.end();
  }
};

}  // namespace syclone
