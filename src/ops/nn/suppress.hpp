// The step of non-maximum suppression that a back end may take over.
#pragma once

#include <optional>

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ops/nn/portable/suppress.hpp"

namespace syclone::ops {

/// The operands of a `SuppressProblem`, which are dense, ready to be bound.
struct PendingSuppress {
  explicit PendingSuppress(Lowering& lowering);
  SuppressProblem operator()(Binder& bind) const;

  /// Shaped like the scores: all boxes, best first.
  View rank_boxes(Emitter& emit) const;

  View boxes;
  View scores;
  View limit;
  View max_overlap;
  std::optional<View> least_score;
  View kept;
};

extern Hook<bool(Emitter&, const PendingSuppress&)> tuned_suppress;

}  // namespace syclone::ops
