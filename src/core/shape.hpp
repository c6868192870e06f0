// Arithmetic on concrete shapes and strides.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/extents.hpp"
#include "syclone/error.hpp"
#include "syclone/tensor.hpp"

namespace syclone {

using Axes = std::vector<std::int64_t>;

/// Kernels index with 32 bits and describe their operands in fixed arrays.
inline constexpr std::int64_t max_elements = (std::int64_t{1} << 31) - 1;
inline constexpr int max_rank = 8;

template <std::integral T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return value / divisor + (value % divisor > 0 ? 1 : 0);
}

template <std::integral T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The logarithm of the least power of two from `count` on, which is positive.
constexpr int ceil_log2(std::int64_t count) {
  return std::bit_width(static_cast<std::uint64_t>(count - 1));
}

/// For a size or a stride of a tensor within the limits, as kernels take it.
constexpr std::int32_t to_int32(std::int64_t value) { return static_cast<std::int32_t>(value); }

/// The number of elements. Throws `Error` for a negative extent or more than `max_elements`.
std::int64_t element_count(std::span<const std::int64_t> shape);

Extents dense_strides(const Extents& shape);

/// `axis`, which may count from the end, as an index below `rank`.
std::int64_t normalize_axis(std::int64_t axis, std::int64_t rank);

/// 0, 1, ..., rank - 1.
Axes all_axes(std::int64_t rank);

Axes inverse_permutation(const Axes& permutation);

/// Also takes a selection of the axes.
template <class List>
List permute(const List& items, const Axes& permutation) {
  List result(permutation.size(), typename List::value_type{});
  for (std::size_t axis = 0; axis < permutation.size(); ++axis)
    result[axis] = items[permutation[axis]];
  return result;
}

/// Where a tensor's elements lie in a buffer, in units of elements.
struct Layout {
  Extents shape;
  Extents strides;
  std::int64_t offset = 0;

  static Layout dense(const Extents& shape) { return {shape, dense_strides(shape)}; }

  [[nodiscard]] std::int64_t rank() const { return std::ssize(shape); }
  [[nodiscard]] std::int64_t size() const { return element_count(shape); }
  [[nodiscard]] bool is_dense() const;

  /// The lowest and the highest position that a non-empty layout touches.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> bounds() const;

  [[nodiscard]] Layout transposed(const Axes& permutation) const;
  [[nodiscard]] Layout broadcast_to(const Extents& target) const;
  [[nodiscard]] Layout sliced(std::int64_t axis, std::int64_t start, std::int64_t count,
                              std::int64_t step = 1) const;

  /// The axes from `first` up to but not including `last`.
  [[nodiscard]] Layout axes(std::int64_t first, std::int64_t last) const;

  /// The same elements in the same order under another shape, if strides can express that.
  [[nodiscard]] std::optional<Layout> reshaped(const Extents& target) const;

  auto operator<=>(const Layout&) const = default;
};

/// Rewrites layouts of one shape with as few axes as they all allow, and at least one.
void merge_axes(std::span<Layout> layouts);

}  // namespace syclone
