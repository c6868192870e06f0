// Places buffers in an arena, so that those that are alive together do not overlap. It is one block
// of memory, unless the device allocates none so large.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

namespace syclone::runtime {

/// A buffer that is needed from step `first` to step `last`, both included.
struct Lifetime {
  std::size_t bytes;
  std::size_t first;
  std::size_t last;
};

struct Placement {
  std::vector<std::size_t> offsets;  ///< Multiples of `allocation_alignment`.
  std::vector<std::size_t> ends;     ///< Of the blocks. No buffer lies in two.

  [[nodiscard]] std::size_t bytes() const { return ends.back(); }
};

/// Takes O(n log n) time. Steps that share memory cannot run at once, so that of a small buffer is
/// not used again for `pause` steps, where that costs little. No buffer may be over `block_bytes`.
Placement place_buffers(std::span<const Lifetime> buffers, std::size_t pause = 0,
                        std::size_t block_bytes = std::numeric_limits<std::size_t>::max());

}  // namespace syclone::runtime
