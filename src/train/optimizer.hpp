#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/update.hpp"
#include "syclone/trainer.hpp"
#include "train/program.hpp"
#include "train/variables.hpp"

namespace syclone::train {

/// Turns gradients into updates of the variables.
class Updater {
 public:
  /// Throws `Error` for a setting that is out of range. `dtype` is the widest variable's.
  Updater(const TrainerOptions& options, DType dtype);

  /// What checkpoints call it.
  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] int states() const { return rule_.states(); }

  /// Sets the next update up. Gradients are multiplied by `scale`.
  void prepare(std::int64_t updates, double scale) const;

  /// Appends the updates, which happen only if `loss` and the gradients' norm are finite and the
  /// run has not failed. Gives a scalar that is NaN if they did not. `inputs` are the variables.
  ir::Value append(Program& program, const std::vector<Variable>& variables,
                   const ir::Values& inputs, const ir::Values& gradients, ir::Value loss) const;

 private:
  ops::UpdateRule rule_;
  double rate_ = 0;
  Schedule schedule_;
  std::optional<double> clip_norm_;
  Tensor controls_;
};

}  // namespace syclone::train
