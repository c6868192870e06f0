// softmax(q k) v, without the scores in memory.
#pragma once

#include <array>
#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"

namespace syclone {

/// What happens to the scores before the softmax, and to the weights after it.
struct Scoring {
  /// The queries that get zeros in the place of weights that are not numbers.
  enum class Zeroes : std::uint8_t {
    none,
    masked_rows,  ///< Those whose scores are all minus infinity.
    nan_rows,     ///< All of them.
  };

  /// `total` is the sum of a query's powers, which is zero if all its scores are minus infinity.
  [[nodiscard]] constexpr bool gives_zeros(float total) const {
    return zeroes == Zeroes::nan_rows ? !(total > 0) : zeroes == Zeroes::masked_rows && total == 0;
  }

  float scale = 1;
  float filler = 0;          ///< What a score becomes where the mask is zero.
  bool fills_first = false;  ///< The bias is added to the filler too.
  Zeroes zeroes = Zeroes::none;
};

struct AttentionProblem {
  /// A matrix for each batch, whose rows are contiguous.
  struct Matrices {
    Source data;
    Indexer batch_at;
    std::int32_t row_stride = 0;
  };

  Matrices q;     ///< [query, depth]
  Matrices k;     ///< [key, depth]
  Matrices v;     ///< [key, value_depth]
  Matrices bias;  ///< [query, key], or null.
  Matrices mask;  ///< The same.
  Sink output;    ///< [query, value_depth]
  Indexer output_at;
  std::int32_t output_row_stride = 0;

  std::int32_t batches = 0;
  std::int32_t queries = 0;
  std::int32_t keys = 0;
  std::int32_t depth = 0;
  std::int32_t value_depth = 0;
  Scoring scoring;
};

struct AttentionGradientProblem {
  AttentionProblem forward;                           ///< Without an output.
  AttentionProblem::Matrices seed;                    ///< [query, value_depth]
  std::array<AttentionProblem::Matrices, 3> results;  ///< For q, k and v, which are written.
};

}  // namespace syclone
