// What an op is given to compute many samples at once.
#pragma once

#include <cstddef>

#include "ir/graph.hpp"

namespace syclone::ir {

/// A batch is a value for each sample, stacked along a new first axis.
struct Batching {
  [[nodiscard]] Value operand(std::size_t index) const { return sample.input(index); }

  /// An operand's batch. One that the samples share is repeated.
  [[nodiscard]] Value stacked(std::size_t index) const;

  /// An operand's batch, with axes of extent one that bring each sample to the result's rank.
  [[nodiscard]] Value aligned(std::size_t index) const;

  /// The sizes of the result's batch.
  [[nodiscard]] Value shape() const;

  /// The rule of an op that counts its axes from the end.
  [[nodiscard]] Value as_it_is() const;

  /// The rule of an op whose operands broadcast.
  [[nodiscard]] Value by_broadcasting() const;

  /// The rule of an op whose first axis already is one of samples. Null unless the other operands
  /// are shared.
  [[nodiscard]] Value by_merging() const;

  Value sample;    ///< The node, for one sample.
  Values batches;  ///< For each operand. Null where the samples share it.
  Value count;     ///< An int64 vector of one.
};

/// A batch of `count` times the same value.
Value repeat(Value value, Value count);

/// The same axes of a sample, counted in its batch.
Axes past_batch(Axes axes);

}  // namespace syclone::ir
