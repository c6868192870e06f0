// Sorting, selection, and non-maximum suppression, which is built on them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "ops/nn/portable/suppress.hpp"

namespace syclone::cpu {

/// Rows go to a few tasks, each of which has its own part of a workspace.
struct RowTasks {
  RowTasks(std::int64_t rows, std::int64_t length, std::int64_t task_bytes, int threads)
      : count(std::min({rows, ceil_div(rows * length, 4096), std::int64_t{2} * threads})),
        rows(to_int32(rows)),
        bytes(round_up(task_bytes, 64)) {}

  [[nodiscard]] Share share(std::int64_t task) const { return {task, count, rows, 1}; }
  [[nodiscard]] std::byte* memory(std::int64_t task) const { return workspace + task * bytes; }

  std::int64_t count;
  std::int32_t rows;
  std::int64_t bytes;
  std::byte* workspace = nullptr;
};

/// Keys are read and written in whole vectors, so their arrays are this much longer.
inline constexpr std::int64_t key_margin = 64;

/// The workspace for sorting so many keys: two arrays of those, and two of positions.
constexpr std::int64_t sorting_bytes(std::int64_t count, int key_bytes) {
  return 2 * round_up(count + key_margin, 16) * (key_bytes + 4);
}

/// See `ops::sort_positions`. The keys are dense, and of a type for which `is_number` holds.
struct Sort {
  /// How many candidates a row has at most at one time.
  static constexpr std::int64_t capacity(std::int64_t length, std::int64_t keep) {
    constexpr std::int64_t short_row = 128;
    const std::int64_t wanted = std::max(2 * keep, keep + 48);
    return length > short_row && 2 * wanted <= length ? wanted : length;
  }

  [[nodiscard]] std::int64_t tasks() const { return rows.count; }
  void run(std::int64_t task) const;

  Source keys;
  std::int32_t* positions;
  std::int32_t length;
  std::int32_t keep;
  bool descending;
  RowTasks rows;
};

/// A row is one class of one batch.
struct Suppress {
  static constexpr std::int64_t task_bytes(std::int64_t boxes) {
    return sorting_bytes(boxes, 4) + 5 * (boxes + key_margin) * 4;
  }

  [[nodiscard]] std::int64_t tasks() const { return rows.count; }
  void run(std::int64_t task) const;

  SuppressProblem problem;
  RowTasks rows;
};

}  // namespace syclone::cpu
