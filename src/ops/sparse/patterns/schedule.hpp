// Dividing a pattern's rows among threads, by their entries and by what they depend on.
#pragma once

#include "ops/kernels/sparse.hpp"
#include "ops/sparse/patterns/pattern.hpp"

namespace syclone::sparse {

struct BlockLimits {
  std::int32_t size;   ///< Rows and entries together, unless a block has a single row.
  std::int32_t piece;  ///< The entries of a row that is not split.

  /// A block's rows times its longest row, which is what work-items in step would take.
  std::int64_t area = max_elements;

  friend std::string to_string(const BlockLimits& limits) {
    return concat("blocks ", limits.size, " ", limits.piece, " ", limits.area);
  }
};

/// Blocks of about equal work. The pieces of long rows come first, so that they do not end last.
struct Schedule {
  Schedule(IndexSpan offsets, const BlockLimits& limits);

  Tensor blocks;     ///< Of `RowBlock`.
  Tensor long_rows;  ///< Of `LongRow`.
  std::int32_t block_count;
  std::int32_t long_row_count;
  std::int32_t pieces = 0;
};

const Schedule& schedule(const Pattern& pattern, const BlockLimits& limits);

/// The rows of a triangular matrix, in levels that depend only on earlier ones.
struct Levels {
  [[nodiscard]] std::int32_t count() const { return to_int32(starts.size() - 1); }

  Tensor order;
  Tensor starts;  ///< Where each level begins in `order`, and then the number of rows.
};

const Levels& levels(const Pattern& triangle, bool lower);

}  // namespace syclone::sparse
