// softmax(q k) v, without the scores in memory.
#pragma once

#include <array>
#include <cstdint>

#include "core/scalar.hpp"
#include "kernels/index.hpp"

namespace syclone {

/// What happens to the scores before the softmax, and to the weights after it.
struct Scoring {
  float scale = 1;
  float filler = 0;          ///< What a score becomes where the mask is zero.
  bool fills_first = false;  ///< The bias is added to the filler too.
  bool zeroes_nan = false;   ///< A query whose weights are not numbers gets zeros.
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
