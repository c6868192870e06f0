// Fourier transforms in local memory, as the host sees them.
#pragma once

#include <array>
#include <cstdint>

#include "device/launch.hpp"
#include "ops/kernels/index.hpp"

namespace syclone::gpu {

/// A pass of Stockham's algorithm (see `portable::FourierPass`) with a large radix. A work-group
/// does several of its butterflies, each as a transform in stages of small radices.
template <class T>
struct FourierTiles {
  static constexpr int group_size = 256;
  static constexpr int max_stages = 8;

  struct Stage {
    Divisor radix;
    Divisor span;
    Divisor gap;             ///< Between a butterfly's inputs.
    std::int32_t root_step;  ///< Among the roots of the pass's radix.
  };

  const T* input = nullptr;
  T* output = nullptr;
  const T* roots = nullptr;  ///< Of unity: one turn in `length` steps.
  bool has_real_input = false;
  std::int32_t length;
  std::int32_t bins = 0;  ///< How many points of a row are written.
  std::uint32_t butterflies;
  Divisor radix;
  Divisor span;
  Divisor gap;
  Divisor group_butterflies;
  std::int32_t pitch;  ///< Between two butterflies in local memory.
  std::array<Stage, max_stages> stages{};
  int stage_count = 0;

  [[nodiscard]] Grid grid() const {
    return {
        ceil_div<std::int64_t>(butterflies, group_butterflies.value()), group_size,
        (2 * group_butterflies.value() * pitch + radix.value()) * 2 * static_cast<int>(sizeof(T))};
  }
};

}  // namespace syclone::gpu
