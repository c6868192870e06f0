// Element-wise programs and transposes of any type, as the host sees them.
#pragma once

#include <cstdint>

#include "device/launch.hpp"
#include "ops/kernels/map.hpp"

namespace syclone::gpu {

/// Runs any program, in arithmetic of type `T`, on operands with any strides.
template <class T>
struct StridedMap : MapProblem {
  static constexpr int group_size = 128;
  static constexpr int batch = 32 / sizeof(T);  ///< Elements of a work-item.

  [[nodiscard]] Grid grid() const {
    return {ceil_div<std::int64_t>(count, group_size * batch), group_size,
            program.slots * group_size * batch * static_cast<int>(sizeof(T))};
  }
};

/// Copies matrices whose columns are contiguous to ones whose rows are, through a type `T` that
/// holds their elements. A work-group turns a tile in local memory.
template <class T>
struct Transpose {
  static constexpr int side = 32;
  static constexpr int batch = 8;

  Source input{};
  Sink output{};
  Indexer input_at;  ///< Of a matrix.
  Indexer output_at;
  std::int32_t input_stride;   ///< Between columns.
  std::int32_t output_stride;  ///< Between rows.
  std::int32_t matrices;
  std::int32_t rows;
  std::int32_t columns;
  Divisor tiles_down{ceil_div(rows, side)};
  Divisor tiles_across{ceil_div(columns, side)};

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{matrices} * tiles_down.value() * tiles_across.value(), side * side / batch,
            side * (side + 1) * sizeof(T)};
  }
};

}  // namespace syclone::gpu
