// Sorting, numbering and merging the coordinates of a sparse tensor's entries.
#pragma once

#include "ops/sparse/patterns/pattern.hpp"

namespace syclone::sparse {

/// For each entry, a number below `extent`.
struct Coordinate {
  std::int64_t extent;
  Tensor numbers;
};

/// All are of the same entries.
using Coordinates = std::vector<Coordinate>;

Coordinates coordinates_of(const Pattern& pattern, const Axes& axes);
inline Coordinates coordinates_of(const Pattern& pattern) {
  return coordinates_of(pattern, all_axes(order_of(pattern)));
}

/// The coordinates of the entries at `places`.
Coordinates take(Coordinates coordinates, const Tensor& places);

/// The entries of `a`, and then those of `b`.
Coordinates concatenate(Coordinates a, const Coordinates& b);

/// A copy of `size` numbers from `first` on.
Tensor part_of(const Tensor& numbers, std::int32_t first, std::int32_t size);

/// The list of entries that are distinct and in order.
Pattern list_entries(const Coordinates& coordinates);

/// The list of any entries.
Assembly assemble(const Coordinates& coordinates);

/// For each of the entries that were given, the one of the assembled pattern that it went into.
Coordinate find_owners(const Assembly& assembly);

/// Each entry's position in a dense tensor. Throws `Error` if that is past the limit of size.
Coordinate flatten(const Coordinates& coordinates, std::int32_t entries);

/// Numbers that rise with the coordinates, and whose extent is in proportion to the entries.
Coordinate number_densely(const Coordinates& coordinates, std::int32_t entries);

/// Each entry with all of a dense block, whose axes come last.
Pattern expand(const Pattern& pattern, const Shape& block);

}  // namespace syclone::sparse
