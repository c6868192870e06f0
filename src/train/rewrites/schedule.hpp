// The order of a step's nodes, which decides how much memory it needs.
#pragma once

#include "ir/graph.hpp"

namespace syclone::train {

/// The first nodes of a step's later parts.
struct Phases {
  ir::NodeId backward;
  ir::NodeId update;
};

/// How much of the forward pass the backward one computes again, in place of keeping it.
struct Recomputation {
  static constexpr int all = 3;

  int thirds = 0;
  std::size_t batch_inputs = 0;  ///< The graph's first inputs. The others are weights and controls.
  ir::SymbolValues sizes{};      ///< Of a batch.
};

/// Puts the loss's nodes off until they are needed, so that each chunk of logits meets its gradient
/// at once. Gradients are checked, and buckets sent, while the backward pass goes on.
ir::Graph schedule_step(const ir::Graph& graph, const Phases& phases,
                        const Recomputation& recomputation);

}  // namespace syclone::train
