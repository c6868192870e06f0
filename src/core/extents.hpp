#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <compare>
#include <cstdint>
#include <vector>

namespace syclone {

/// One integer for each axis, held in place. Planning copies thousands of layouts for each new
/// shape, and would otherwise spend most of its time allocating.
class Extents : public absl::InlinedVector<std::int64_t, 8> {
 public:
  Extents() = default;
  using InlinedVector::InlinedVector;

  // NOLINTBEGIN(google-explicit-constructor): it stands in for the public `Shape` and `Strides`.
  Extents(const std::vector<std::int64_t>& values) : InlinedVector(values.begin(), values.end()) {}
  operator std::vector<std::int64_t>() const { return {begin(), end()}; }
  // NOLINTEND(google-explicit-constructor)

  bool operator==(const Extents& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }
  std::strong_ordering operator<=>(const Extents& other) const {
    return std::lexicographical_compare_three_way(begin(), end(), other.begin(), other.end());
  }
};

}  // namespace syclone
