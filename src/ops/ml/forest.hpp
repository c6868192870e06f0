// The op that walks an ensemble of trees.
#pragma once

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ir/graph.hpp"
#include "ops/ml/trees.hpp"

namespace syclone::ops {

/// The scores, [row, target], for a matrix of float32 or float64.
ir::Value walk_forest(ir::Value x, const Trees& trees);

/// The operands of a `ForestProblem`, ready to be bound.
struct PendingForest {
  template <class T>
  ForestProblem<T> bound(Binder& bind) const {
    return {bind.read(x).as<T>(),
            bind.write(scores).as<T>(),
            bind.read(nodes).as<TreeNode<T>>(),
            bind.read(votes).as<TreeVote<T>>(),
            bind.read(roots).as<TreeRoot>(),
            rows(),
            features(),
            targets(),
            trees(),
            column_bits,
            aggregate};
  }

  [[nodiscard]] std::int32_t rows() const { return to_int32(x.shape()[0]); }
  [[nodiscard]] std::int32_t features() const { return to_int32(x.shape()[1]); }
  [[nodiscard]] std::int32_t targets() const { return to_int32(scores.shape()[1]); }
  [[nodiscard]] std::int32_t trees() const { return to_int32(roots.shape()[0]); }

  View x;
  View scores;
  View nodes;
  View votes;
  View roots;
  std::int32_t column_bits;
  Aggregate aggregate;
};

/// It is asked only for sums.
extern Hook<bool(Emitter&, const PendingForest&)> tuned_forest;

}  // namespace syclone::ops
