#include "core/shape.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"

namespace syclone {

std::int64_t element_count(std::span<const std::int64_t> shape) {
  // Zero extents are left out of the limit, so that strides cannot overflow either.
  std::int64_t count = 1;
  bool empty = false;
  for (const auto extent : shape) {
    require(extent >= 0, "the shape ", shape, " has a negative dimension");
    require(extent <= max_elements && count * extent <= max_elements, "the shape ", shape,
            " is past the limit of ", max_elements, " elements");
    empty = empty || extent == 0;
    count *= std::max<std::int64_t>(extent, 1);
  }
  return empty ? 0 : count;
}

Extents dense_strides(const Extents& shape) {
  element_count(shape);
  Extents strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

std::int64_t normalize_axis(std::int64_t axis, std::int64_t rank) {
  require(-rank <= axis && axis < rank, "axis ", axis, " is out of range for ", rank,
          " dimensions");
  return axis < 0 ? axis + rank : axis;
}

Axes all_axes(std::int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes inverse_permutation(const Axes& permutation) {
  Axes inverse(permutation.size());
  for (std::int64_t axis = 0; axis < std::ssize(permutation); ++axis) {
    inverse[permutation[axis]] = axis;
  }
  return inverse;
}

bool Layout::is_dense() const {
  std::int64_t expected = 1;
  for (auto axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

std::pair<std::int64_t, std::int64_t> Layout::bounds() const {
  auto lowest = offset;
  auto highest = offset;
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    (strides[axis] < 0 ? lowest : highest) += (shape[axis] - 1) * strides[axis];
  }
  return {lowest, highest};
}

Layout Layout::transposed(const Axes& permutation) const {
  return {permute(shape, permutation), permute(strides, permutation), offset};
}

Layout Layout::broadcast_to(const Extents& target) const {
  Layout result{target, Extents(target.size(), 0), offset};
  const auto added = result.rank() - rank();
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) result.strides[added + axis] = strides[axis];
  }
  return result;
}

Layout Layout::sliced(std::int64_t axis, std::int64_t start, std::int64_t count,
                      std::int64_t step) const {
  Layout result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

Layout Layout::axes(std::int64_t first, std::int64_t last) const {
  return {{shape.begin() + first, shape.begin() + last},
          {strides.begin() + first, strides.begin() + last},
          offset};
}

std::optional<Layout> Layout::reshaped(const Extents& target) const {
  Layout result{target, dense_strides(target), offset};
  if (is_dense()) return result;

  // Each evenly strided run of this layout must be split by a run of the target's axes.
  Layout runs = *this;
  merge_axes({&runs, 1});
  auto axis = result.rank() - 1;
  for (auto run = runs.rank() - 1; run >= 0; --run) {
    std::int64_t covered = 1;
    for (; covered < runs.shape[run]; --axis) {
      result.strides[axis] = runs.strides[run] * covered;
      covered *= target[axis];
    }
    if (covered != runs.shape[run]) return std::nullopt;
  }
  return result;
}

void merge_axes(std::span<Layout> layouts) {
  const Extents shape = layouts.front().shape;
  std::int64_t kept = 0;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    const bool joins = kept > 0 && std::ranges::all_of(layouts, [&](const Layout& layout) {
                         return layout.strides[kept - 1] == layout.strides[axis] * shape[axis];
                       });
    if (!joins) ++kept;
    for (Layout& layout : layouts) {
      layout.shape[kept - 1] = shape[axis] * (joins ? layout.shape[kept - 1] : 1);
      layout.strides[kept - 1] = layout.strides[axis];
    }
  }
  for (Layout& layout : layouts) {
    layout.shape.resize(kept);
    layout.strides.resize(kept);
    if (kept == 0) layout = {{1}, {1}, layout.offset};
  }
}

}  // namespace syclone
