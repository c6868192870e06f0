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

/// Where each row begins among the entries' rows, which are in order.
struct FindOffsets {
  const std::int32_t* rows;
  std::int32_t entries;
  std::int32_t* offsets;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto row = static_cast<std::int32_t>(index);
    offsets[index] = partition_point(entries, [&](std::int32_t at) { return rows[at] < row; });
  }
};

/// Checks a matrix's indices, and gives each entry's row and column in 32 bits. It trusts nothing.
/// An index is an entry, and for compressed rows also an offset.
template <class Index>
struct ReadEntries {
  enum Fault : std::uint8_t { invalid, unordered, kinds };

  const Index* given_rows;  ///< Offsets if there is a place for those, and else each entry's row.
  const Index* given_columns;
  std::int32_t height;
  std::int32_t width;
  std::int32_t entries;
  std::int32_t* offsets;
  std::int32_t* rows;
  std::int32_t* columns;
  std::int32_t* faults;  ///< A flag for each kind.
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto at = static_cast<std::int32_t>(index);
    if (offsets != nullptr && at <= height) read_offset(at);
    if (at < entries) read_entry(at);
  }

  void read_offset(std::int32_t row) const {
    const Index offset = given_rows[row];
    if ((row == 0 && offset != 0) ||
        (row == height ? offset != entries : offset > given_rows[row + 1]))
      raise_flag(faults + invalid, 1);
    offsets[row] = static_cast<std::int32_t>(offset);
  }

  void read_entry(std::int32_t at) const {
    const auto has_ended = [&](std::int32_t row) { return given_rows[row + 1] <= at; };
    const Index row = offsets != nullptr ? partition_point(height, has_ended) : given_rows[at];
    const Index column = given_columns[at];
    if (row < 0 || row >= height || column < 0 || column >= width)
      return raise_flag(faults + invalid, 1);
    rows[at] = static_cast<std::int32_t>(row);
    columns[at] = static_cast<std::int32_t>(column);
    if (at == 0) return;
    const Index last_row = offsets == nullptr      ? given_rows[at - 1]
                           : given_rows[row] == at ? -1
                                                   : row;
    if (last_row > row || (last_row == row && given_columns[at - 1] >= column))
      raise_flag(faults + unordered, 1);
  }
};

/// Lists the entries of two patterns in row-major order, the first's before equal ones of the
/// second. An index is an entry of the first, or after those of the second.
struct MergeEntries {
  struct Side {
    const std::int32_t* offsets;
    const std::int32_t* rows;
    const std::int32_t* columns;
  };

  Side first;
  Side second;
  std::int32_t first_entries;
  std::int32_t* rows;
  std::int32_t* columns;
  std::int32_t* sources;  ///< Each one's index.
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto at = static_cast<std::int32_t>(index);
    if (at < first_entries) return place(at, at, first, second, 0);
    place(at, at - first_entries, second, first, 1);
  }

  void place(std::int32_t source, std::int32_t entry, const Side& own, const Side& other,
             std::int32_t after) const {
    const std::int32_t row = own.rows[entry];
    const std::int32_t column = own.columns[entry];
    const std::int32_t start = other.offsets[row];
    const std::int32_t position =
        entry + start + partition_point(other.offsets[row + 1] - start, [&](std::int32_t at) {
          return other.columns[start + at] < column + after;
        });
    rows[position] = row;
    columns[position] = column;
    sources[position] = source;
  }
};

/// Keeps the first of an ordered list's entries at each position.
struct KeepFirsts {
  const std::int32_t* given_rows;
  const std::int32_t* given_columns;
  const std::int32_t* numbers;  ///< Of each entry's position.
  std::int32_t* starts;  ///< Where each position begins in the list, and then the list's end.
  std::int32_t* rows;
  std::int32_t* columns;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t number = numbers[index];
    if (index + 1 == count) starts[number + 1] = static_cast<std::int32_t>(count);
    if (index > 0 && numbers[index - 1] == number) return;
    starts[number] = static_cast<std::int32_t>(index);
    rows[number] = given_rows[index];
    columns[number] = given_columns[index];
  }
};

/// Finds the two entries that each term of a product of sparse matrices multiplies.
struct ListTerms {
  const std::int64_t* starts;   ///< Where the terms of each entry of the left factor begin.
  const std::int32_t* middles;  ///< That factor's columns.
  const std::int32_t* offsets;  ///< The right factor's.
  std::int32_t entries;
  std::int32_t* left;
  std::int32_t* right;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t entry =
        partition_point(entries, [&](std::int32_t at) { return starts[at + 1] <= index; });
    left[index] = entry;
    right[index] = offsets[middles[entry]] + static_cast<std::int32_t>(index - starts[entry]);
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

using resident_kernels =
    KernelList<FindOffsets, ReadEntries<std::int32_t>, ReadEntries<std::int64_t>, MergeEntries,
               KeepFirsts, ListTerms, DivideRows>;

}  // namespace syclone::portable
