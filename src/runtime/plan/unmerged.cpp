#include "runtime/plan/unmerged.hpp"

#include <algorithm>
#include <vector>

namespace syclone::runtime {

std::optional<Layout> transpose_unmerged(const Layout& fine, const Extents& shape,
                                         const Axes& permutation) {
  struct Piece {
    std::int64_t extent;
    std::int64_t stride;
  };
  std::vector<std::vector<Piece>> pieces(shape.size());
  std::int64_t next = 0;
  std::int64_t left = 1;  // Of the fine axis before `next`.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (std::int64_t wanted = shape[axis]; wanted > 1;) {
      if (left == 1) left = fine.shape[next++];
      const std::int64_t extent = std::min(wanted, left);
      if (wanted % extent != 0 || left % extent != 0) return std::nullopt;
      wanted /= extent;
      left /= extent;
      pieces[axis].push_back({extent, fine.strides[next - 1] * left});
    }
  }
  Layout turned{{}, {}, fine.offset};
  for (const std::int64_t axis : permutation) {
    for (const auto& [extent, stride] : pieces[axis]) {
      if (turned.rank() == max_rank) return std::nullopt;
      turned.shape.push_back(extent);
      turned.strides.push_back(stride);
    }
  }
  return turned;
}

}  // namespace syclone::runtime
