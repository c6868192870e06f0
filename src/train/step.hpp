// Compiling a step of training.
#pragma once

#include "train/objective.hpp"
#include "train/optimizer.hpp"
#include "train/state.hpp"

namespace syclone::train {

struct Step {
  /// Takes a batch, and gives the objective's report and after it what `Updater::append` gives.
  /// Without buckets it is the whole step. With them it ends at the deposits.
  Runner run;

  /// With buckets: gives what `Updater::append` does.
  Runner update;
};

/// `batch` has the shapes by which it chooses what to compute again: see `Recomputation`.
Step compile_step(Objective objective, const State& state, const Updater& updater, Device& device,
                  const runtime::Settings& settings, int recomputed_thirds,
                  const std::vector<Tensor>& batch);

}  // namespace syclone::train
