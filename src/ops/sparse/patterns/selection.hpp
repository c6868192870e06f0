// Patterns whose entries are taken from others: transposes, triangles, unions and intersections.
#pragma once

#include <array>

#include "ops/sparse/patterns/pattern.hpp"

namespace syclone::sparse {

/// Takes elements from a vector, each at most once.
class Selection {
 public:
  /// Takes all of them, in order.
  explicit Selection(std::int32_t size) : size_(size), source_size_(size) {}

  /// `places` has a position in the source for each element, or -1 for a zero.
  Selection(const Tensor& places, std::int32_t source_size);

  [[nodiscard]] std::int32_t size() const { return size_; }
  [[nodiscard]] std::int32_t source_size() const { return source_size_; }

  /// Null if it takes all in order.
  [[nodiscard]] const Tensor* places() const {
    return maps_ ? &maps_->places(is_inverse_) : nullptr;
  }

  /// Puts the elements back, among zeros.
  [[nodiscard]] Selection inverse() const;

 private:
  /// The way back is worked out only if a kernel needs it.
  struct Maps {
    const Tensor& places(bool inverse);

    Tensor forward;
    std::int32_t source_size;
    std::once_flag inverted{};
    Tensor backward{};
  };

  std::int32_t size_;
  std::int32_t source_size_;
  bool is_inverse_ = false;
  std::shared_ptr<Maps> maps_;
};

/// A pattern, and where its entries lie among those of the one or two that it comes from.
struct Derived {
  Pattern pattern;
  std::vector<Selection> from;
};

using DerivedPtr = std::shared_ptr<const Derived>;

DerivedPtr transposed(const Pattern& pattern);

/// The entries of a matrix of which `keeps(row, column, entry)` is true.
template <class Keeps>
Derived filtered(const Pattern& pattern, const Keeps& keeps) {
  const Rows rows(pattern);
  const auto for_kept = [&](std::int32_t row, const auto& visit) {
    for (std::int32_t entry = rows.offsets[row], end = rows.offsets[row + 1]; entry < end;
         ++entry) {
      if (keeps(row, rows.indices[entry], entry)) visit(entry);
    }
  };
  const IndexArray offsets = count_rows(rows.count, rows.ranges(), [&] {
    return [&](std::int32_t row) {
      std::int32_t count = 0;
      for_kept(row, [&](auto) { ++count; });
      return count;
    };
  });
  if (offsets[rows.count] == pattern.size()) return {pattern, {Selection(pattern.size())}};
  const IndexArray indices(offsets[rows.count]);
  const IndexArray places(offsets[rows.count]);
  rows.ranges().for_each([&](std::int32_t row) {
    std::int32_t next = offsets[row];
    for_kept(row, [&](std::int32_t entry) {
      indices[next] = rows.indices[entry];
      places[next++] = entry;
    });
  });
  return {Memo::intern(pattern.columns(), offsets.tensor, indices.tensor),
          {{places.tensor, pattern.size()}}};
}

/// The entries whose column less their row is from `lowest` to `highest`.
DerivedPtr band(const Pattern& pattern, std::int64_t lowest, std::int64_t highest);

/// These two take tensors of any order, and throw `Error` if the shapes differ.
DerivedPtr united(const Pattern& a, const Pattern& b);
DerivedPtr intersected(const Pattern& a, const Pattern& b);

/// The diagonal that lies `offset` columns right of the main one, with its zeros.
const Selection& diagonal(const Pattern& pattern, std::int64_t offset);

/// The entries among a dense tensor's elements. Throws `Error` if that is past the limit of size.
const Selection& within_dense(const Pattern& pattern);

}  // namespace syclone::sparse
