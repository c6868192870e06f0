#include "ops/sparse/patterns/selection.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace syclone::sparse {
namespace {

bool takes_all_in_order(const Indices& places, std::int32_t source_size) {
  std::int32_t next = 0;
  return std::ssize(places) == source_size &&
         std::ranges::all_of(places, [&](std::int32_t place) { return place == next++; });
}

Derived merge(const Pattern& a, const Pattern& b, bool needs_both) {
  if (a == b) return {a, {Selection(a.size()), Selection(a.size())}};
  constexpr std::int32_t past_all = std::numeric_limits<std::int32_t>::max();
  const Rows left(a);
  const Rows right(b);
  PatternWriter writer;
  std::array<Indices, 2> places;
  for (std::int32_t row = 0, i = 0, j = 0; row < left.count; ++row) {
    for (;;) {
      const std::int32_t x = i < left.offsets[row + 1] ? left.indices[i] : past_all;
      const std::int32_t y = j < right.offsets[row + 1] ? right.indices[j] : past_all;
      const std::int32_t column = std::min(x, y);
      if (column == past_all) break;
      const std::array found{x == column ? i++ : -1, y == column ? j++ : -1};
      if (needs_both && x != y) continue;
      writer.add(column);
      places[0].push_back(found[0]);
      places[1].push_back(found[1]);
    }
    writer.end_row();
  }
  return {writer.finish(a.columns()), {{places[0], a.size()}, {places[1], b.size()}}};
}

DerivedPtr merged(const Pattern& a, const Pattern& b, bool needs_both) {
  require(shape_of(a) == shape_of(b), "the shapes ", shape_of(a), " and ", shape_of(b), " differ");
  return Memo::shared(a, concat(needs_both ? "and " : "or ", b.id()),
                      [&] { return merge(a, b, needs_both); });
}

}  // namespace

Selection::Selection(const Indices& places, std::int32_t source_size)
    : size_(to_int32(std::ssize(places))), source_size_(source_size) {
  if (!takes_all_in_order(places, source_size))
    maps_ = std::make_shared<Maps>(tensor_of(places), source_size);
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
    backward = Tensor::empty(DType::int32, {source_size});
    auto* to = backward.data<std::int32_t>();
    std::fill_n(to, source_size, -1);
    for (std::int32_t at = 0; const std::int32_t place : span_of(forward)) {
      if (place >= 0) to[place] = at;
      ++at;
    }
  });
  return backward;
}

DerivedPtr transposed(const Pattern& pattern) {
  return Memo::shared(pattern, "transposed", [&] {
    const Rows rows(pattern);
    Indices next(std::size_t{1} + pattern.columns());
    for (const std::int32_t column : rows.indices) ++next[column + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    const Tensor offsets = tensor_of(next);
    const Tensor indices = Tensor::empty(DType::int32, {pattern.size()});
    Indices places(pattern.size());
    rows.for_each([&, to = indices.data<std::int32_t>()](auto row, auto column, auto entry) {
      to[next[column]] = row;
      places[next[column]++] = entry;
    });
    return Derived{Memo::intern(pattern.rows(), offsets, indices), {{places, pattern.size()}}};
  });
}

DerivedPtr band(const Pattern& pattern, std::int64_t lowest, std::int64_t highest) {
  return Memo::shared(pattern, concat("band ", lowest, " ", highest), [&] {
    const Rows rows(pattern);
    PatternWriter writer;
    Indices places;
    for (std::int32_t row = 0; row < rows.count; ++row) {
      for (std::int32_t entry = rows.offsets[row]; entry < rows.offsets[row + 1]; ++entry) {
        if (const std::int32_t away = rows.indices[entry] - row; away < lowest || away > highest)
          continue;
        writer.add(rows.indices[entry]);
        places.push_back(entry);
      }
      writer.end_row();
    }
    return Derived{writer.finish(pattern.columns()), {{places, pattern.size()}}};
  });
}

DerivedPtr united(const Pattern& a, const Pattern& b) { return merged(a, b, false); }
DerivedPtr intersected(const Pattern& a, const Pattern& b) { return merged(a, b, true); }

const Selection& diagonal(const Pattern& pattern, std::int64_t offset) {
  offset = std::clamp<std::int64_t>(offset, -pattern.rows(), pattern.columns());
  return Memo::kept(pattern, concat("diagonal ", offset), [&] {
    const std::int64_t first = std::max<std::int64_t>(-offset, 0);
    Indices places(std::min<std::int64_t>(pattern.rows(), pattern.columns() - offset) - first, -1);
    Rows(pattern).for_each([&](auto row, auto column, auto entry) {
      if (column - row == offset) places[row - first] = entry;
    });
    return Selection(places, pattern.size());
  });
}

const Selection& within_dense(const Pattern& pattern) {
  return Memo::kept(pattern, "dense", [&] {
    const std::int32_t elements = to_int32(element_count(shape_of(pattern)));
    Indices places(pattern.size());
    Rows(pattern).for_each([&, columns = pattern.columns()](auto row, auto column, auto entry) {
      places[entry] = row * columns + column;
    });
    return Selection(places, elements);
  });
}

}  // namespace syclone::sparse
