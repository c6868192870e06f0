// Gathers and scatters with their operands at hand, and the steps that a back end may take over.
#pragma once

#include "device/hook.hpp"
#include "ops/movement/selection.hpp"

namespace syclone::ops {

struct PendingIndexed {
  PendingIndexed(Emitter& emit, const Selection& selection, View data, View indices, View picked);

  [[nodiscard]] Work work() const {
    return {.bytes = 2.0 * static_cast<double>(byte_count(data.dtype, picked.shape()))};
  }

  /// How many elements of dense data the outermost looked-up axis spans.
  [[nodiscard]] std::int64_t looked_up_span() const;

  /// Whether the runs are whole rows of dense data, when that is taken as a matrix.
  [[nodiscard]] bool runs_are_rows() const;

  View data;
  View indices;
  View picked;  ///< A gather's dense result, or a scatter's updates.
  portable::Lookup lookup;

  /// For each picked element, its place in the data before the lookup, and the place of its index
  /// tuple. Their axes are merged as far as possible.
  std::array<Layout, 2> layouts;

  /// The same for the runs of picked elements that are adjacent in the data and share a tuple.
  struct Runs {
    std::int64_t length;
    Layout data;
    Layout tuples;
  } runs;
};

extern Hook<bool(Emitter&, const PendingIndexed&)> tuned_gather;

/// The data is dense, and is to start as a copy of `initial`. There are updates.
extern Hook<bool(Emitter&, const PendingIndexed&, Fn, const View& initial)> tuned_scatter;

}  // namespace syclone::ops
