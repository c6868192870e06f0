#include "ops/sparse/patterns/selection.hpp"

#include <algorithm>
#include <limits>

#include "ops/sparse/patterns/coordinates.hpp"

namespace syclone::sparse {
namespace {

bool takes_all_in_order(IndexSpan places, std::int32_t source_size) {
  std::int32_t next = 0;
  return std::ssize(places) == source_size &&
         std::ranges::all_of(places, [&](std::int32_t place) { return place == next++; });
}

/// Calls `visit(column, left entry, right entry)` along a row of both. A missing entry is -1.
template <class Visit>
void walk_both(const Rows& left, const Rows& right, std::int32_t row, const Visit& visit) {
  std::int32_t i = left.offsets[row];
  std::int32_t j = right.offsets[row];
  const std::int32_t left_end = left.offsets[row + 1];
  const std::int32_t right_end = right.offsets[row + 1];
  // Which side comes next cannot be predicted, so this does not branch on it.
  while (i < left_end && j < right_end) {
    const std::int32_t x = left.indices[i];
    const std::int32_t y = right.indices[j];
    const auto skips_left = static_cast<std::int32_t>(x > y);
    const auto skips_right = static_cast<std::int32_t>(y > x);
    visit(std::min(x, y), i | -skips_left, j | -skips_right);
    i += 1 - skips_left;
    j += 1 - skips_right;
  }
  for (; i < left_end; ++i) visit(left.indices[i], i, -1);
  for (; j < right_end; ++j) visit(right.indices[j], -1, j);
}

Derived merge(const Pattern& a, const Pattern& b, bool needs_both) {
  if (a == b) return {a, {Selection(a.size()), Selection(a.size())}};
  const Rows left(a);
  const Rows right(b);
  const auto keeps = [=](std::int32_t i, std::int32_t j) { return !needs_both || (i | j) >= 0; };
  const Ranges ranges(
      left.count, [&](std::int64_t row) { return row + left.offsets[row] + right.offsets[row]; },
      Ranges::usual_grain);
  const IndexArray offsets = count_rows(left.count, ranges, [&] {
    return [&](std::int32_t row) {
      std::int32_t count = 0;
      walk_both(left, right, row, [&](auto, auto i, auto j) { count += keeps(i, j) ? 1 : 0; });
      return count;
    };
  });
  const IndexArray indices(offsets[left.count]);
  const IndexArray from_left(offsets[left.count]);
  const IndexArray from_right(offsets[left.count]);
  ranges.for_each([&](std::int32_t row) {
    std::int32_t next = offsets[row];
    walk_both(left, right, row, [&](auto column, auto i, auto j) {
      if (!keeps(i, j)) return;
      indices[next] = column;
      from_left[next] = i;
      from_right[next++] = j;
    });
  });
  return {Memo::intern(a.columns(), offsets.tensor, indices.tensor),
          {{from_left.tensor, a.size()}, {from_right.tensor, b.size()}}};
}

/// A counting sort, in which each range of rows has counters of its own.
Derived transpose_rows(const Pattern& pattern) {
  const Rows rows(pattern);
  const std::int64_t columns = pattern.columns();
  const Ranges ranges = Ranges::of_rows(rows.offsets, std::max(columns, Ranges::usual_grain));
  const std::vector counters = ranges.collect([&](std::int32_t first, std::int32_t end) {
    const IndexArray counts(columns);
    std::fill_n(counts.data, columns, 0);
    for (std::int32_t entry = rows.offsets[first], last = rows.offsets[end]; entry < last; ++entry)
      ++counts[rows.indices[entry]];
    return counts;
  });
  const IndexArray offsets = count_rows(pattern.columns(), Ranges(columns), [&] {
    return [&](std::int32_t column) {
      std::int32_t total = 0;
      for (const auto& counts : counters) total += std::exchange(counts[column], total);
      return total;
    };
  });
  const IndexArray indices(pattern.size());
  const IndexArray places(pattern.size());
  ranges.run([&](std::int64_t range, std::int32_t row, std::int32_t end) {
    std::int32_t* const next = counters[range].data;
    for (std::int64_t column = 0; column < columns; ++column) next[column] += offsets[column];
    for (; row < end; ++row) {
      for (std::int32_t entry = rows.offsets[row], last = rows.offsets[row + 1]; entry < last;
           ++entry) {
        const std::int32_t place = next[rows.indices[entry]]++;
        indices[place] = row;
        places[place] = entry;
      }
    }
  });
  return {Memo::intern(pattern.rows(), offsets.tensor, indices.tensor),
          {{places.tensor, pattern.size()}}};
}

/// Tensors of any order are merged as matrices of one row, whose columns number the entries of
/// both.
Derived merge_lists(const Pattern& a, const Pattern& b, bool needs_both) {
  const Assembly all = assemble(concatenate(coordinates_of(a), coordinates_of(b)));
  const Tensor owners = find_owners(all).numbers;
  const auto as_row = [&](std::int32_t first, std::int32_t size) {
    return Memo::intern(all.pattern.size(), tensor_of(Indices{0, size}),
                        part_of(owners, first, size));
  };
  Derived row = merge(as_row(0, a.size()), as_row(a.size(), b.size()), needs_both);
  row.pattern = list_entries(take(coordinates_of(all.pattern), row.pattern.indices()));
  return row;
}

DerivedPtr merged(const Pattern& a, const Pattern& b, bool needs_both) {
  require(a.shape() == b.shape(), "the shapes ", a.shape(), " and ", b.shape(), " differ");
  return Memo::shared(a, concat(needs_both ? "and " : "or ", b.id()), [&] {
    return a == b || (a.is_compressed() && b.is_compressed()) ? merge(a, b, needs_both)
                                                              : merge_lists(a, b, needs_both);
  });
}

}  // namespace

Selection::Selection(const Tensor& places, std::int32_t source_size)
    : size_(to_int32(places.size())), source_size_(source_size) {
  if (!takes_all_in_order(span_of(places), source_size))
    maps_ = std::make_shared<Maps>(places, source_size);
}

Selection Selection::inverse() const {
  Selection other = *this;
  std::swap(other.size_, other.source_size_);
  other.is_inverse_ = !is_inverse_;
  return other;
}

const Tensor& Selection::Maps::places(bool inverse) {
  if (!inverse) return forward;
  std::call_once(inverted, [&] {
    const IndexArray to = tabulate(source_size, [](std::int32_t) { return -1; });
    Ranges(forward.size()).for_each([&, from = span_of(forward)](std::int32_t at) {
      if (from[at] >= 0) to[from[at]] = at;
    });
    backward = to.tensor;
  });
  return backward;
}

DerivedPtr transposed(const Pattern& pattern) {
  return Memo::shared(pattern, "transposed", [&] { return transpose_rows(pattern); });
}

DerivedPtr band(const Pattern& pattern, std::int64_t lowest, std::int64_t highest) {
  return Memo::shared(pattern, concat("band ", lowest, " ", highest), [&] {
    const Rows rows(pattern);
    const auto keeps = [&](std::int32_t row, std::int32_t column, auto...) {
      return lowest <= column - row && column - row <= highest;
    };
    const auto loses_entries = [&](std::int32_t row) {
      return !rows[row].empty() && !(keeps(row, rows[row].front()) && keeps(row, rows[row].back()));
    };
    if (rows.ranges().find(loses_entries) < 0) return Derived{pattern, {Selection(pattern.size())}};
    return filtered(pattern, keeps);
  });
}

DerivedPtr united(const Pattern& a, const Pattern& b) { return merged(a, b, false); }
DerivedPtr intersected(const Pattern& a, const Pattern& b) { return merged(a, b, true); }

const Selection& diagonal(const Pattern& pattern, std::int64_t offset) {
  offset = std::clamp<std::int64_t>(offset, -pattern.rows(), pattern.columns());
  return Memo::kept(pattern, concat("diagonal ", offset), [&] {
    const std::int64_t first = std::max<std::int64_t>(-offset, 0);
    const std::int64_t size =
        std::min<std::int64_t>(pattern.rows(), pattern.columns() - offset) - first;
    const auto find = [&, rows = Rows(pattern)](std::int32_t index) {
      const IndexSpan row = rows[to_int32(first + index)];
      const auto found = std::ranges::lower_bound(row, first + index + offset);
      return found != row.end() && *found == first + index + offset
                 ? to_int32(&*found - rows.indices.data())
                 : -1;
    };
    return Selection(tabulate(size, find).tensor, pattern.size());
  });
}

const Selection& within_dense(const Pattern& pattern) {
  return Memo::kept(pattern, "dense", [&] {
    const auto [elements, places] = flatten(coordinates_of(pattern), pattern.size());
    return Selection(places, to_int32(elements));
  });
}

}  // namespace syclone::sparse
