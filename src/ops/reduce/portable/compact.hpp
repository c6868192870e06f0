// Finding the true elements of a dense mask: count them in blocks, sum the counts up, and let each
// block write its own. An index is a block.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "ops/kernels/index.hpp"

namespace syclone::portable {

inline constexpr std::int64_t mask_block = 64;

struct CountTrue {
  const std::uint8_t* mask;
  std::int32_t* counts;
  std::int64_t size;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::int32_t found = 0;
    for (std::int64_t at = index * mask_block; at < std::min(size, (index + 1) * mask_block); ++at)
      found += mask[at] != 0 ? 1 : 0;
    counts[index] = found;
  }
};

struct LocateTrue {
  const std::uint8_t* mask;
  const std::int32_t* starts;  ///< How many are true before each block.
  std::int64_t* coordinates;   ///< [axis][total]
  std::int64_t size;
  std::int64_t total;
  std::array<Divisor, max_rank> extents;
  int rank;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::int64_t place = starts[index];
    for (std::int64_t at = index * mask_block; at < std::min(size, (index + 1) * mask_block);
         ++at) {
      if (mask[at] != 0 && place < total) write(static_cast<std::uint32_t>(at), place++);
    }
  }

  void write(std::uint32_t position, std::int64_t place) const {
    for (int axis = rank - 1; axis > 0; --axis)
      coordinates[axis * total + place] = extents[axis].peel(position);
    coordinates[place] = position;
  }
};

using compact_kernels = KernelList<CountTrue, LocateTrue>;

}  // namespace syclone::portable
