#include "ops/sparse/patterns/schedule.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace syclone::sparse {

namespace {

/// Of the rows from `row` to `end` that are not split. Each block is the longest within the limits.
std::vector<RowBlock> join_rows(IndexSpan offsets, const BlockLimits& limits, std::int32_t row,
                                std::int32_t end) {
  std::vector<RowBlock> blocks;
  while (row < end) {
    const std::int32_t first = row++;
    const std::int32_t start = offsets[first];
    std::int64_t longest = offsets[row] - start;
    if (longest > limits.piece) continue;
    for (; row < end && offsets[row + 1] - start < limits.size - (row - first); ++row) {
      longest = std::max<std::int64_t>(longest, offsets[row + 1] - offsets[row]);
      if (longest > limits.piece || (row - first + 1) * longest > limits.area) break;
    }
    blocks.push_back({first, row - first, start, offsets[row]});
  }
  return blocks;
}

}  // namespace

Schedule::Schedule(IndexSpan offsets, const BlockLimits& limits) {
  const std::int64_t rows = std::ssize(offsets) - 1;
  const auto length_of = [&](std::int32_t row) { return offsets[row + 1] - offsets[row]; };
  const std::vector whole =
      Ranges(rows, 4 * Ranges::usual_grain).collect([&](std::int32_t first, std::int32_t end) {
        return join_rows(offsets, limits, first, end);
      });
  std::vector<RowBlock> all;
  std::vector<LongRow> split;
  std::int32_t row = 0;
  const auto split_rows_before = [&](std::int64_t end) {
    for (; row < end; ++row) {
      const std::int32_t count = ceil_div(length_of(row), limits.piece);
      const auto start = [&](std::int64_t part) {
        return offsets[row] + to_int32(part * length_of(row) / count);
      };
      split.push_back({row, pieces, count});
      for (std::int32_t part = 0; part < count; ++part)
        all.push_back({pieces++, 0, start(part), start(part + 1)});
    }
  };
  for (const RowBlock& block : whole | std::views::join) {
    split_rows_before(block.row);
    row += block.rows;
  }
  split_rows_before(rows);
  for (const auto& part : whole) all.insert(all.end(), part.begin(), part.end());
  blocks = tensor_of(all);
  long_rows = tensor_of(split);
  block_count = to_int32(std::ssize(all));
  long_row_count = to_int32(std::ssize(split));
}

const Schedule& schedule(const Pattern& pattern, const BlockLimits& limits) {
  return Memo::kept(pattern, to_string(limits),
                    [&] { return Schedule(span_of(pattern.offsets()), limits); });
}

const Levels& levels(const Pattern& triangle, bool lower) {
  return Memo::kept(triangle, lower ? "lower levels" : "upper levels", [&] {
    const Rows rows(triangle);
    Indices level_of(rows.count);
    Indices next{0};
    for (std::int32_t step = 0; step < rows.count; ++step) {
      const std::int32_t row = lower ? step : rows.count - 1 - step;
      std::int32_t level = 0;
      for (const std::int32_t column : rows[row]) {
        if (column != row) level = std::max(level, level_of[column] + 1);
      }
      level_of[row] = level;
      if (level + 1 == std::ssize(next)) next.push_back(0);
      ++next[level + 1];
    }
    std::partial_sum(next.begin(), next.end(), next.begin());
    Levels found{Tensor::empty(DType::int32, {rows.count}), tensor_of(next)};
    for (std::int32_t row = 0; row < rows.count; ++row)
      found.order.data<std::int32_t>()[next[level_of[row]]++] = row;
    return found;
  });
}

}  // namespace syclone::sparse
