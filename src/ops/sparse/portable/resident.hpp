// Analysing a pattern on the device that holds its indices.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/sparse.hpp"

namespace syclone::portable {

/// The first number below `count` of which `holds` is false, or else `count`.
template <class Holds>
std::int32_t partition_point(std::int32_t count, const Holds& holds) {
  std::int32_t first = 0;
  while (first < count) {
    const std::int32_t middle = first + (count - first) / 2;
    const bool is_before = holds(middle);
    first = is_before ? middle + 1 : first;
    count = is_before ? count : middle;
  }
  return first;
}

/// How many of the sorted numbers are at most each index. That gives each entry's row from the
/// rows' ends, and those from the entries' rows.
struct CountUpTo {
  const std::int32_t* sorted;
  std::int32_t size;
  std::int32_t* result;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto bound = static_cast<std::int32_t>(index);
    result[index] = partition_point(size, [&](std::int32_t at) { return sorted[at] <= bound; });
  }
};

/// Makes a schedule whose size does not depend on the offsets. An index is a block.
///
/// A row of over `piece` entries gets a piece for each multiple of `piece` that it holds, and those
/// are the first blocks. Each later one has the other rows that begin within `span` steps of the
/// merge path, on which a row and an entry each take one. A block without work is an empty piece.
struct DivideRows {
  const std::int32_t* offsets;
  std::int32_t rows;
  std::int32_t span;  ///< At most `piece`, so that a long row is the last to begin in its span.
  std::int32_t piece;
  std::int32_t pieces;
  RowBlock* blocks;
  LongRow* long_rows;  ///< One for each piece. Only that of a row's first has any pieces.
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto number = static_cast<std::int32_t>(index);
    blocks[index] = number < pieces ? cut(number) : join(std::int64_t{number - pieces} * span);
  }

  [[nodiscard]] std::int32_t length(std::int32_t row) const {
    return offsets[row + 1] - offsets[row];
  }

  [[nodiscard]] RowBlock cut(std::int32_t number) const {
    const std::int32_t row =
        partition_point(rows, [&](std::int32_t at) { return offsets[at + 1] <= number * piece; });
    const std::int32_t first = offsets[row] == 0 ? 0 : (offsets[row] - 1) / piece + 1;
    const std::int32_t parts = length(row) > piece ? (offsets[row + 1] - 1) / piece + 1 - first : 0;
    long_rows[number] = {row, first, number == first ? parts : 0};
    if (parts == 0) return {number, 0, 0, 0};
    const auto start = [&](std::int64_t part) {
      return offsets[row] + static_cast<std::int32_t>((part - first) * length(row) / parts);
    };
    return {number, 0, start(number), start(number + 1)};
  }

  [[nodiscard]] RowBlock join(std::int64_t step) const {
    const auto rows_before = [&](std::int64_t bound) {
      return partition_point(rows, [&](std::int32_t at) { return offsets[at] < bound - at; });
    };
    const std::int32_t row = rows_before(step);
    std::int32_t end = rows_before(step + span);
    if (end > row && length(end - 1) > piece) --end;
    return end > row ? RowBlock{row, end - row, offsets[row], offsets[end]}
                     : RowBlock{pieces, 0, 0, 0};
  }
};

using resident_kernels = KernelList<CountUpTo, DivideRows>;

}  // namespace syclone::portable
