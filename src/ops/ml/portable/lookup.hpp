#pragma once

#include <cstdint>

#include "ops/kernels/index.hpp"

namespace syclone::portable {

/// A binary search for each element.
struct LookUp {
  const std::int64_t* wanted;
  const std::int64_t* table;  ///< [entry][key, position], by rising keys.
  std::int64_t* positions;
  std::int64_t missing;
  std::int32_t entries;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int64_t key = wanted[index];
    const std::int64_t* entry = table;
    for (std::int64_t left = entries; left > 1; left -= left / 2) {
      const std::int64_t* middle = entry + left / 2 * 2;
      entry = *middle <= key ? middle : entry;
    }
    positions[index] = entries > 0 && entry[0] == key ? entry[1] : missing;
  }
};

using lookup_kernels = KernelList<LookUp>;

}  // namespace syclone::portable
