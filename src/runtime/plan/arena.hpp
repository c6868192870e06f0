// Places buffers in one block of memory, so that those that are alive together do not overlap.
#pragma once

#include <cstddef>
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
  std::size_t bytes = 0;
};

/// Takes O(n log n) time. Steps that share memory cannot run at once, so that of a small buffer is
/// not used again for `pause` steps, where that costs little.
Placement place_buffers(std::span<const Lifetime> buffers, std::size_t pause = 0);

}  // namespace syclone::runtime
