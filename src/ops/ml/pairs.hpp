// Ops on all pairs of points, or of classes.
#pragma once

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ir/graph.hpp"
#include "ops/ml/portable/pairs.hpp"

namespace syclone::ops {

/// Between each row of `x` and each row of `y`. It sums the squares of differences: a matrix
/// product would lose the distances of close points to cancellation.
ir::Value squared_distances(ir::Value x, ir::Value y);

/// The chance of each class, [row, class], from those of each beating each other one,
/// [row, class, class], which have zeros on the diagonal.
ir::Value couple_pairs(ir::Value wins);

/// The operands of a `DistanceProblem`, ready to be bound.
struct PendingDistances {
  template <class T>
  DistanceProblem<T> bound(Binder& bind) const {
    return {bind.read(x).as<T>(),   bind.read(y).as<T>(),   bind.write(result).as<T>(),
            to_int32(x.shape()[0]), to_int32(y.shape()[1]), to_int32(x.shape()[1])};
  }

  [[nodiscard]] Work work() const {
    return {3.0 * static_cast<double>(result.layout.size() * x.shape()[1])};
  }

  View x;
  View y;
  View result;
};

extern Hook<bool(Emitter&, const PendingDistances&)> tuned_distances;

}  // namespace syclone::ops
