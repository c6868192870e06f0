// Reading and writing elements by index.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "ops/movement/portable/gather.hpp"

namespace syclone::cpu {

/// What is picked is a dense [line, length, run] array. Each index tuple stands for a run of
/// adjacent elements, and the tuples of a line lie at even steps.
struct IndexedProblem {
  static constexpr int max_piece = 4096;

  /// So many runs have their indices resolved together.
  [[nodiscard]] std::int32_t piece() const {
    constexpr std::int32_t piece_elements = 1 << 14;
    return std::clamp(piece_elements / run, 1, std::min(length, max_piece));
  }
  [[nodiscard]] std::int64_t pieces() const {
    return std::int64_t{lines} * ceil_div(length, piece());
  }

  Source from;
  Sink to;
  portable::Lookup lookup;
  Indexer data_of_line;
  Indexer tuple_of_line;
  std::int32_t data_stride = 0;
  std::int32_t tuple_stride = 0;
  std::int32_t lines = 0;
  std::int32_t length = 0;
  std::int32_t run = 0;
};

/// An item is a piece of a line.
struct Gather : Chunked<IndexedProblem> {
  Gather(const IndexedProblem& problem, int threads)
      : Chunked{problem, {problem.pieces(), std::int64_t{problem.piece()} * problem.run, threads}} {
  }
  void run(std::int64_t task) const;
};

/// Each task owns a part of the data, and applies its updates in their order. An item is one of the
/// `parts` of one of the `groups` of lines, where no two groups can meet.
struct Scatter : Chunked<IndexedProblem> {
  Scatter(const IndexedProblem& problem, Fn fn, std::int32_t groups, std::int32_t group_size,
          std::int32_t parts, int threads)
      : Chunked{
            problem,
            {std::int64_t{groups} * parts,
             std::int64_t{problem.lines} / groups * problem.length * problem.run / parts, threads}},
        fn(fn),
        groups(groups),
        group_size(group_size),
        parts(parts) {}
  void run(std::int64_t task) const;

  Fn fn;
  std::int32_t groups;
  std::int32_t group_size;  ///< In elements of the data.
  std::int32_t parts;
};

}  // namespace syclone::cpu
