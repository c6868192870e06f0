#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <vector>

#include "syclone/error.hpp"

namespace syclone {

/// One integer for each axis, held in place. Planning copies thousands of layouts for each new
/// shape, and would otherwise spend most of its time allocating.
class Extents {
 public:
  using value_type = std::int64_t;

  /// Ops split axes for their kernels, so this is more than a tensor may have.
  static constexpr std::size_t capacity = 11;

  Extents() = default;
  Extents(std::size_t count, std::int64_t value) : size_(checked(count)) {
    std::fill(begin(), end(), value);
  }
  Extents(std::initializer_list<std::int64_t> values) : Extents(values.begin(), values.end()) {}

  template <std::forward_iterator Iterator>
  Extents(Iterator first, Iterator last) : size_(checked(std::distance(first, last))) {
    std::copy(first, last, begin());
  }

  // NOLINTBEGIN(google-explicit-constructor): it stands in for the public `Shape` and `Strides`.
  Extents(const std::vector<std::int64_t>& values) : Extents(values.begin(), values.end()) {}
  operator std::vector<std::int64_t>() const { return {begin(), end()}; }
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::int64_t* begin() { return values_.data(); }
  [[nodiscard]] std::int64_t* end() { return begin() + size_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return begin() + size_; }
  std::int64_t& operator[](std::size_t axis) { return values_[axis]; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  [[nodiscard]] std::int64_t front() const { return values_.front(); }
  [[nodiscard]] std::int64_t& back() { return values_[size_ - 1]; }
  [[nodiscard]] std::int64_t back() const { return values_[size_ - 1]; }

  void push_back(std::int64_t value) { insert(end(), value); }
  void truncate(std::size_t count) { size_ = std::min(size_, count); }

  void insert(std::int64_t* position, std::int64_t value) {
    size_ = checked(size_ + 1);
    std::shift_right(position, end(), 1);
    *position = value;
  }

  void erase(std::int64_t* position) {
    std::shift_left(position, end(), 1);
    --size_;
  }

  bool operator==(const Extents& other) const { return std::ranges::equal(*this, other); }
  std::strong_ordering operator<=>(const Extents& other) const {
    return std::lexicographical_compare_three_way(begin(), end(), other.begin(), other.end());
  }

 private:
  static std::size_t checked(std::size_t count) {
    if (count > capacity) throw Error("a tensor is past the limit of 8 dimensions");
    return count;
  }

  std::array<std::int64_t, capacity> values_{};
  std::size_t size_ = 0;
};

}  // namespace syclone
