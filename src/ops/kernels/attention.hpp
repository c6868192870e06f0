// softmax(q k) v, without the scores in memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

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
  float softcap = 0;         ///< Unless zero, a scaled score x becomes softcap * tanh(x / softcap).
  bool is_causal = false;    ///< A query sees no key past its own position.
  std::int32_t window = -1;  ///< Unless negative, it sees none this far or further back.
};

/// The keys from `first` up to but not including `end`. It is empty if they are out of order.
struct KeyRange {
  std::int32_t first;
  std::int32_t end;
};

/// Where one sequence's queries lie among its keys.
struct Alignment {
  /// The keys that any of the queries from `first` to `last` sees.
  [[nodiscard]] KeyRange seen_by(const Scoring& scoring, int first, int last) const {
    return {scoring.window < 0 ? 0 : std::max(start + first + 1 - scoring.window, 0),
            scoring.is_causal && start + last + 1 < keys ? start + last + 1 : keys};
  }

  std::int32_t start;  ///< The position of its first query.
  std::int32_t keys;   ///< How many it has. Those behind them may hold anything.
};

struct AttentionProblem {
  /// A matrix for each batch, whose rows are contiguous.
  struct Matrices {
    Source data;
    Indexer batch_at;
    std::int32_t row_stride = 0;
  };

  /// An integer for each sequence: `offset`, plus what `data` holds if there is any.
  struct PerSequence {
    std::int64_t operator()(std::uint32_t sequence) const {
      if (!data) return offset;
      const std::int64_t at = std::int64_t{sequence} * stride;
      return offset + (data.type == DType::int64 ? data.as<std::int64_t>()[at]
                                                 : data.as<std::int32_t>()[at]);
    }

    Source data;  ///< int32 or int64.
    std::int32_t stride = 0;
    std::int32_t offset = 0;
  };

  [[nodiscard]] Alignment align(std::uint32_t batch) const {
    constexpr std::int64_t far = 1 << 30;
    heads.peel(batch);
    const auto end = static_cast<std::int32_t>(std::clamp<std::int64_t>(ends(batch), 0, keys));
    return {queries_come_last ? std::max(end - queries, 0)
                              : static_cast<std::int32_t>(std::clamp(starts(batch), -far, +far)),
            end};
  }

  /// The score of a key that has no value, or minus infinity.
  [[nodiscard]] float sink(std::uint32_t batch) const {
    return sinks != nullptr ? sinks[heads.peel(batch)] : -std::numeric_limits<float>::infinity();
  }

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
  Divisor heads;                   ///< How many batches are one sequence's.
  std::int32_t sharing = 1;        ///< So many adjacent batches have the same keys and values.
  PerSequence ends;                ///< Of the keys.
  PerSequence starts;              ///< The position of the first query.
  bool queries_come_last = false;  ///< They have the last keys' positions, whatever `starts` is.
  const float* sinks = nullptr;    ///< For each of `heads`.
};

/// Attention over shares of the keys, which `portable::JoinSplits` puts together. A row is a query
/// of a batch.
struct AttentionSplits {
  /// A split's share of `keys`, which begins at a multiple of `unit` from their first.
  [[nodiscard]] KeyRange share(const KeyRange& keys, int split, int unit) const {
    const int length = round_up(ceil_div(std::max(keys.end - keys.first, 0), count), unit);
    return {keys.first + split * length, std::min(keys.first + (split + 1) * length, keys.end)};
  }

  /// A split's sums for a row, and behind them its greatest score and the total of its powers.
  [[nodiscard]] float* part(std::int64_t row, int split) const {
    return parts + (row * count + split) * stride;
  }

  static constexpr int extra = 4;  ///< The floats that a part has beside its sums.

  float* parts = nullptr;
  std::int32_t count = 1;
  std::int32_t stride = 0;
};

struct AttentionGradientProblem {
  AttentionProblem forward;                           ///< Without an output.
  AttentionProblem::Matrices seed;                    ///< [query, value_depth]
  std::array<AttentionProblem::Matrices, 3> results;  ///< For q, k and v, which are written.
};

}  // namespace syclone
