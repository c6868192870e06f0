#include "ops/sparse/patterns/coordinates.hpp"

#include <array>
#include <bit>

namespace syclone::sparse {
namespace {

/// A number for each entry, which orders them as their coordinates do.
struct Keys {
  Array<std::uint64_t> numbers;
  int bits;
};

/// A stable radix sort, from the lowest digit up. Gives the entries in their new order.
IndexArray sort_keys(Keys& keys) {
  constexpr int max_digit_bits = 11;
  const std::int64_t size = keys.numbers.tensor.size();
  const Ranges ranges(size, 8 * Ranges::usual_grain);
  IndexArray order = tabulate(size, [](std::int32_t entry) { return entry; });
  if (ranges.find([&](auto at) { return at > 0 && keys.numbers[at] < keys.numbers[at - 1]; }) < 0)
    return order;
  IndexArray next_order(size);
  Array<std::uint64_t> next_keys(size);
  const int digit_bits = ceil_div(keys.bits, ceil_div(keys.bits, max_digit_bits));
  for (int shift = 0; shift < keys.bits; shift += digit_bits) {
    const auto digit = [=, from = keys.numbers.data](std::int32_t at) {
      return from[at] >> shift & ((1U << digit_bits) - 1);
    };
    std::vector places = ranges.collect([&](std::int32_t at, std::int32_t end) {
      std::array<std::int32_t, 1 << max_digit_bits> counts{};
      for (; at < end; ++at) ++counts[digit(at)];
      return counts;
    });
    for (std::int32_t value = 0, total = 0; value < 1 << digit_bits; ++value) {
      for (auto& counts : places) total += std::exchange(counts[value], total);
    }
    ranges.run([&](std::int64_t range, std::int32_t at, std::int32_t end) {
      for (auto next = places[range]; at < end; ++at) {
        const std::int32_t place = next[digit(at)]++;
        next_keys[place] = keys.numbers[at];
        next_order[place] = order[at];
      }
    });
    std::swap(keys.numbers, next_keys);
    std::swap(order, next_order);
  }
  return order;
}

/// Row `i` lists the entries that have the `i`th least key. It is null if it would list entry `i`.
std::optional<Pattern> group_by_key(Keys keys) {
  const std::int64_t size = keys.numbers.tensor.size();
  const auto& numbers = keys.numbers;
  if (Ranges(size).find([&](auto at) { return at > 0 && numbers[at] <= numbers[at - 1]; }) < 0)
    return std::nullopt;
  const IndexArray order = sort_keys(keys);
  const IndexArray starts = find_all(size + 1, [&](std::int32_t at) {
    return at == 0 || at == size || numbers[at] != numbers[at - 1];
  });
  return Memo::intern(size, starts.tensor, order.tensor);
}

Coordinate owners_in(const std::optional<Pattern>& groups, std::int32_t entries) {
  if (!groups) return {entries, tabulate(entries, [](std::int32_t entry) { return entry; }).tensor};
  const IndexArray owners(entries);
  Rows(*groups).for_each_in_parallel([&](auto group, auto entry, auto) { owners[entry] = group; });
  return {groups->rows(), owners.tensor};
}

int bits_of(const Coordinate& coordinate) {
  return ceil_log2(std::max<std::int64_t>(coordinate.extent, 1));
}

/// Where 64 bits do not hold all axes, the ranks along the first ones stand for those.
Keys make_keys(std::span<const Coordinate> coordinates) {
  constexpr int key_bits = 64;
  const auto size = to_int32(coordinates.front().numbers.size());
  int bits = 0;
  for (const Coordinate& coordinate : coordinates) bits += bits_of(coordinate);
  if (bits > key_bits) {
    const auto head = coordinates.first(coordinates.size() - 1);
    return make_keys(
        std::array{owners_in(group_by_key(make_keys(head)), size), coordinates.back()});
  }
  const Array<std::uint64_t> keys(size);
  Ranges(size).run([&](std::int64_t, std::int32_t first, std::int32_t end) {
    std::fill(keys.data + first, keys.data + end, 0);
    for (const Coordinate& coordinate : coordinates) {
      const IndexSpan numbers = span_of(coordinate.numbers);
      for (std::int32_t at = first, shift = bits_of(coordinate); at < end; ++at)
        keys[at] = keys[at] << shift | numbers[at];
    }
  });
  return {keys, bits};
}

}  // namespace

Coordinates coordinates_of(const Pattern& pattern, const Axes& axes) {
  Coordinates found;
  for (const std::int64_t axis : axes)
    found.push_back({pattern.shape()[axis], pattern.coordinates(axis)});
  return found;
}

Coordinates take(Coordinates coordinates, const Tensor& places) {
  for (Coordinate& coordinate : coordinates) {
    coordinate.numbers = tabulate(places.size(), [from = span_of(coordinate.numbers),
                                                  at = span_of(places)](std::int32_t index) {
                           return from[at[index]];
                         }).tensor;
  }
  return coordinates;
}

Coordinates concatenate(Coordinates a, const Coordinates& b) {
  for (auto other = b.begin(); Coordinate& own : a) {
    const IndexSpan head = span_of(own.numbers);
    const IndexSpan tail = span_of(other++->numbers);
    own.numbers = tabulate(std::ssize(head) + std::ssize(tail), [&](std::size_t at) {
                    return at < head.size() ? head[at] : tail[at - head.size()];
                  }).tensor;
  }
  return a;
}

Tensor part_of(const Tensor& numbers, std::int32_t first, std::int32_t size) {
  return tabulate(size,
                  [from = span_of(numbers).subspan(first)](std::int32_t at) { return from[at]; })
      .tensor;
}

Pattern list_entries(const Coordinates& coordinates) {
  Memo::Arrays arrays{.is_compressed = false};
  for (const auto& [extent, numbers] : coordinates) {
    arrays.shape.push_back(extent);
    arrays.indices.push_back(numbers);
  }
  return Memo::intern(std::move(arrays));
}

Assembly assemble(const Coordinates& coordinates) {
  const std::optional<Pattern> sources = group_by_key(make_keys(coordinates));
  if (!sources) return {list_entries(coordinates), std::nullopt};
  const Rows groups(*sources);
  const Tensor firsts = groups.count == sources->size()
                            ? sources->indices()
                            : tabulate(groups.count, [&](std::int32_t group) {
                                return groups[group].front();
                              }).tensor;
  return {list_entries(take(coordinates, firsts)), sources};
}

Coordinate find_owners(const Assembly& assembly) {
  return owners_in(assembly.sources, assembly.sources.value_or(assembly.pattern).size());
}

Coordinate flatten(const Coordinates& coordinates, std::int32_t entries) {
  if (coordinates.size() == 1) return coordinates.front();
  Shape shape;
  std::vector<IndexSpan> spans;
  for (const auto& [extent, numbers] : coordinates) {
    shape.push_back(extent);
    spans.push_back(span_of(numbers));
  }
  const std::int64_t extent = element_count(shape);
  return {extent, tabulate(entries, [&](std::int32_t entry) {
                    std::int64_t place = 0;
                    for (std::size_t axis = 0; axis < spans.size(); ++axis)
                      place = place * shape[axis] + spans[axis][entry];
                    return to_int32(place);
                  }).tensor};
}

Coordinate number_densely(const Coordinates& coordinates, std::int32_t entries) {
  double extent = 1;
  for (const Coordinate& coordinate : coordinates) extent *= static_cast<double>(coordinate.extent);
  if (extent <= std::min<double>(4.0 * entries + 1, max_elements - 1))
    return flatten(coordinates, entries);
  return owners_in(group_by_key(make_keys(coordinates)), entries);
}

Pattern expand(const Pattern& pattern, const Shape& block) {
  const std::int64_t elements = element_count(block);
  const std::int64_t size = element_count(Shape{pattern.size(), elements});
  const auto make = [&](const auto& number) {
    const IndexArray numbers(size);
    Ranges(pattern.size(), ceil_div(Ranges::usual_grain, elements + 1))
        .for_each([&](std::int32_t entry) {
          for (std::int64_t at = 0; at < elements; ++at)
            numbers[entry * elements + at] = number(entry, at);
        });
    return numbers.tensor;
  };
  Coordinates coordinates = coordinates_of(pattern);
  for (Coordinate& each : coordinates)
    each.numbers = make([own = span_of(each.numbers)](auto entry, auto) { return own[entry]; });
  const Extents strides = dense_strides(block);
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    const IndexArray own = tabulate(
        elements, [&](std::int32_t at) { return to_int32(at / strides[axis] % block[axis]); });
    coordinates.push_back({block[axis], make([&](auto, auto at) { return own[at]; })});
  }
  return list_entries(coordinates);
}

}  // namespace syclone::sparse
