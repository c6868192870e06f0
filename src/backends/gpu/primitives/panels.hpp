// The steps of dense factorisations that are no products, as the host sees them.
#pragma once

#include <cstdint>

#include "device/launch.hpp"
#include "ops/linalg/portable/pivoting.hpp"

namespace syclone::gpu {

/// Finishes a panel of columns of a Cholesky factor. A work-item holds a row in its registers. Each
/// work-group factorises the corner on the diagonal for itself, which saves a launch and a wait.
/// As others still read it, the corners are written last, by a launch of their own.
template <class T>
struct CholeskyPanel {
  static constexpr int width = 32;
  static constexpr int group_size = 128;
  static constexpr int group_rows = group_size - width;
  static constexpr int all_corners = -1;

  [[nodiscard]] std::int32_t groups_per_matrix() const {
    return first == all_corners ? ceil_div(size, width)
                                : ceil_div(size - first - width, group_rows);
  }
  [[nodiscard]] Grid grid() const {
    return {std::int64_t{count} * groups_per_matrix(), group_size, (width + 1) * width * sizeof(T)};
  }

  T* matrices;  ///< Dense.
  std::int32_t count;
  std::int32_t size;
  std::int32_t first;  ///< Of the columns.
  std::int32_t* fault_flag;
  std::int32_t fault;
};

/// A work-group has a matrix.
template <class T>
struct PivotPanel {
  static constexpr int group_size = 256;

  [[nodiscard]] Grid grid() const {
    return {problem.count, group_size, group_size * sizeof(portable::Pivot<T>)};
  }

  portable::PivotPanel<T> problem;
};

}  // namespace syclone::gpu
