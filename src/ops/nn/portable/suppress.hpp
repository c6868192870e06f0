#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernels/index.hpp"

namespace syclone {

/// Greedy non-maximum suppression, for each class of each batch.
struct SuppressProblem {
  const float* boxes;   ///< [batch][box][lowest y, lowest x, highest y, highest x]
  const float* scores;  ///< [batch][class][box]
  const std::int64_t* limit;
  const float* max_overlap;
  const float* least_score;  ///< What a candidate's score must pass. Null if all are candidates.
  std::int64_t* kept;        ///< [batch][class][capacity]: the boxes, best first, and then -1.
  std::int32_t box_count;
  std::int32_t capacity;
  std::int32_t classes;
};

inline float box_area(const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); }

/// The intersection over the union.
inline float box_overlap(const float* a, const float* b) {
  const auto common = [&](int axis) {
    return std::max(std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]), 0.0F);
  };
  const float shared = common(0) * common(1);
  return shared > 0 ? shared / (box_area(a) + box_area(b) - shared) : 0;
}

namespace portable {

/// An index is one class of one batch.
struct Suppress {
  SuppressProblem p;
  const std::int32_t* order;  ///< Like the scores: all boxes, best first.
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const float* boxes = p.boxes + std::int64_t{index / p.classes} * p.box_count * 4;
    const std::int64_t first = std::int64_t{index} * p.box_count;
    std::int64_t* chosen = p.kept + std::int64_t{index} * p.capacity;
    std::int32_t size = 0;
    for (std::int32_t rank = 0; rank < p.box_count && size < *p.limit; ++rank) {
      const std::int64_t box = order[first + rank];
      const float score = p.scores[first + box];
      if (p.least_score != nullptr && score <= *p.least_score) break;
      bool is_out = p.least_score != nullptr && !(score > *p.least_score);  // NaNs come first.
      for (std::int32_t earlier = 0; earlier < size && !is_out; ++earlier)
        is_out = box_overlap(boxes + 4 * box, boxes + 4 * chosen[earlier]) > *p.max_overlap;
      if (!is_out) chosen[size++] = box;
    }
    while (size < p.capacity) chosen[size++] = -1;
  }
};

using suppress_kernels = KernelList<Suppress>;

}  // namespace portable
}  // namespace syclone
