#include "ops/sparse/patterns/schedule.hpp"

#include <algorithm>
#include <numeric>

namespace syclone::sparse {

Schedule::Schedule(IndexSpan offsets, const BlockLimits& limits) {
  std::vector<RowBlock> parts;
  std::vector<RowBlock> whole;
  std::vector<LongRow> split;
  std::int64_t longest = 0;
  for (std::int32_t row = 0; row + 1 < std::ssize(offsets); ++row) {
    const std::int32_t length = offsets[row + 1] - offsets[row];
    if (length > limits.piece) {
      const std::int32_t count = ceil_div(length, limits.piece);
      const auto start = [&](std::int64_t part) {
        return offsets[row] + to_int32(part * length / count);
      };
      split.push_back({row, pieces, count});
      for (std::int32_t part = 0; part < count; ++part)
        parts.push_back({pieces++, 0, start(part), start(part + 1)});
      continue;
    }
    RowBlock* last = whole.empty() ? nullptr : &whole.back();
    longest = std::max<std::int64_t>(longest, length);
    if (last != nullptr && last->row + last->rows == row &&
        offsets[row + 1] - last->first < limits.size - last->rows &&
        (last->rows + 1) * longest <= limits.area) {
      ++last->rows;
      last->end = offsets[row + 1];
    } else {
      whole.push_back({row, 1, offsets[row], offsets[row + 1]});
      longest = length;
    }
  }
  parts.insert(parts.end(), whole.begin(), whole.end());
  blocks = tensor_of(parts);
  long_rows = tensor_of(split);
  block_count = to_int32(std::ssize(parts));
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
