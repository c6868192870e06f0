#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernels/index.hpp"

namespace syclone::portable {

/// Greedy non-maximum suppression. An index is one class of one batch.
struct Suppress {
  const float* boxes;         ///< [batch][box][lowest y, lowest x, highest y, highest x]
  const std::int64_t* order;  ///< [index][box]: the candidates, best first, and then -1.
  const std::int64_t* limit;
  const float* max_overlap;
  std::int64_t* kept;  ///< Like `order`.
  std::int32_t box_count;
  std::uint32_t classes;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const float* own_boxes = boxes + std::int64_t{index / classes} * box_count * 4;
    const std::int64_t* candidates = order + std::int64_t{index} * box_count;
    std::int64_t* chosen = kept + std::int64_t{index} * box_count;
    std::int32_t size = 0;
    for (std::int32_t next = 0; next < box_count && candidates[next] >= 0 && size < *limit;
         ++next) {
      bool is_covered = false;
      for (std::int32_t earlier = 0; earlier < size && !is_covered; ++earlier) {
        is_covered = overlap(own_boxes + 4 * candidates[next], own_boxes + 4 * chosen[earlier]) >
                     *max_overlap;
      }
      if (!is_covered) chosen[size++] = candidates[next];
    }
    while (size < box_count) chosen[size++] = -1;
  }

 private:
  /// The intersection over the union.
  static float overlap(const float* a, const float* b) {
    const auto common = [&](int axis) {
      return std::max(std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]), 0.0F);
    };
    const auto area = [](const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
    const float intersection = common(0) * common(1);
    return intersection > 0 ? intersection / (area(a) + area(b) - intersection) : 0;
  }
};

using suppress_kernels = KernelList<Suppress>;

}  // namespace syclone::portable
