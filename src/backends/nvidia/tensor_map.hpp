// What Hopper's copy engine (TMA) must know of a tensor.
#pragma once

#include <array>
#include <cstdint>

#include "syclone/dtype.hpp"

namespace syclone::gpu {

/// Describes boxes of `box_rows` rows of 128 bytes, which lie swizzled in local memory. Whatever a
/// box has outside the tensor is read as zeros, and is not written.
/// The device replaces these fields with the hardware's own encoding, which is as large.
struct alignas(64) TensorMap {
  enum class Kind : std::uint8_t {
    absent,
    matrices,  ///< The axes are column, row and batch.
    stacks,    ///< They are column, row and two of batches.
    windows,   ///< They are channel, x, y and image. A box's rows are consecutive windows' taps.
  };

  Kind kind = Kind::absent;
  DType dtype = DType::float32;
  bool rounds_to_tf32 = false;
  const void* data = nullptr;
  std::array<std::int64_t, 4> extents{};
  std::array<std::int64_t, 3> strides{};  ///< In elements, of the axes after the first.
  std::int32_t box_rows = 0;

  /// Along x and y: the first window's origin, how far the last one's lies past the last pixel,
  /// and the step between them.
  std::array<std::int32_t, 2> first_origin{};
  std::array<std::int32_t, 2> overhang{};
  std::array<std::int32_t, 2> step{};
};

}  // namespace syclone::gpu
