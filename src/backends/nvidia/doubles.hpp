// Products in float64 on tensor cores, as the host sees them.
#pragma once

#include <cstdint>

#include "device/launch.hpp"
#include "ops/kernels/strided.hpp"

namespace syclone::gpu {

/// How a step of one factor lies in local memory: in lines along the axis that is contiguous in
/// global memory. Four elements of padding spread a fragment's loads over all banks.
template <int Width, bool AlongK>
struct DoubleStage {
  static constexpr int depth = 16;
  static constexpr int lines = AlongK ? Width : depth;
  static constexpr int length = AlongK ? depth : Width;
  static constexpr int pitch = length + 4;
  static constexpr int size = lines * pitch;
  static constexpr bool is_along_k = AlongK;

  static constexpr int at(int place, int k) {
    return AlongK ? place * pitch + k : k * pitch + place;
  }
};

/// The scale is 1 or -1.
template <int Rows, int Columns, bool LeftAlongK, bool RightAlongK>
struct DoubleProduct {
  using Left = DoubleStage<Rows, LeftAlongK>;
  using Right = DoubleStage<Columns, RightAlongK>;

  static constexpr int stages = 3;
  static constexpr int max_registers = 128;  ///< So that two of the widest fit a multiprocessor.
  static constexpr int warps_across = Columns / 32;
  static constexpr int warps_down = 2;
  static constexpr int group_size = warps_down * warps_across * 32;

  [[nodiscard]] Grid grid() const {
    return {
        std::int64_t{problem.batches} * ceil_div(problem.m, Rows) * ceil_div(problem.n, Columns),
        group_size, stages * (Left::size + Right::size) * sizeof(double)};
  }

  StridedProblem<double> problem;
};

}  // namespace syclone::gpu
