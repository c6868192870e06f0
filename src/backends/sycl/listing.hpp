// Which of the devices that SYCL's drivers list are offered, and in what order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace syclone {

struct ListedDevice {
  std::string identity;  ///< Its UUID, or else its name, which other cards may share.
  std::size_t driver;    ///< The number of its platform.
  bool is_gpu;
  bool is_opencl;  ///< Where a GPU has another driver, that one launches faster.
};

/// Gives positions in `listed`, those of GPUs first. A device counts under its first driver alone.
inline std::vector<std::size_t> offer_once(std::span<const ListedDevice> listed) {
  std::vector<std::size_t> order(listed.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) {
    return std::tuple(!listed[index].is_gpu, listed[index].is_opencl);
  });
  std::vector<std::size_t> offered;
  for (const std::size_t index : order) {
    const auto is_twin = [&](std::size_t other) {
      return listed[other].identity == listed[index].identity &&
             listed[other].driver != listed[index].driver;
    };
    if (std::ranges::none_of(offered, is_twin)) offered.push_back(index);
  }
  return offered;
}

}  // namespace syclone
