// Finds shared memory among many tensors without comparing all pairs, as a backward pass has
// hundreds of inputs and outputs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "core/memory.hpp"

namespace syclone::runtime {

/// The positions of the tensors on `device` that are not empty, by their addresses.
inline std::vector<std::size_t> order_by_address(std::span<const Tensor> tensors, DeviceId device) {
  std::vector<std::size_t> order;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].device() == device && tensors[index].size() > 0) order.push_back(index);
  }
  std::ranges::sort(order, std::less(), [&](std::size_t index) { return tensors[index].data(); });
  return order;
}

/// For each of `apart`, which are dense and do not overlap each other: whether it lies on `device`
/// and may overlap one of `others`.
inline std::vector<bool> find_overlapped(std::span<const Tensor> apart,
                                         std::span<const Tensor> others, DeviceId device) {
  const std::vector<std::size_t> order = order_by_address(apart, device);
  std::vector<bool> is_overlapped(apart.size());
  for (const Tensor& other : others) {
    // Those that it overlaps are a run around its first element.
    const auto next = std::ranges::upper_bound(
        order, other.data(), std::less(), [&](std::size_t index) { return apart[index].data(); });
    for (auto at = next; at != order.end() && may_overlap(other, apart[*at]); ++at)
      is_overlapped[*at] = true;
    for (auto at = next; at != order.begin() && may_overlap(other, apart[at[-1]]); --at)
      is_overlapped[at[-1]] = true;
  }
  return is_overlapped;
}

}  // namespace syclone::runtime
