#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/training/update.hpp"
#include "syclone/trainer.hpp"
#include "train/program.hpp"
#include "train/variables.hpp"

namespace syclone::train {

/// Turns gradients into updates of the variables.
class Updater {
 public:
  /// Throws `Error` for a setting that is out of range.
  Updater(const TrainerOptions& options, const std::vector<Variable>& variables);

  /// What checkpoints call it.
  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] int states() const { return rule_.states(); }

  /// The largest element of a gradient with which the next update cannot overflow, whatever the
  /// weights are. It is negative if there is none.
  [[nodiscard]] double limit(std::int64_t updates) const;

  /// Sets the next update up. Gradients are multiplied by `scale`.
  void prepare(std::int64_t updates, double scale) const;

  /// Appends the updates, and gives a scalar that is zero if they happen. It is NaN if the run has
  /// failed or `loss` or a gradient is not finite, and infinite if a gradient is past the limit.
  /// Without a loss, the gradients are sums that have been checked. `inputs` are the variables.
  ir::Value append(Program& program, const std::vector<Variable>& variables,
                   const ir::Values& inputs, const ir::Values& gradients, ir::Value loss) const;

 private:
  [[nodiscard]] double rate(std::int64_t updates) const;
  [[nodiscard]] double limit(std::int64_t updates, double rate) const;

  ops::UpdateRule rule_;
  double rate_ = 0;
  Schedule schedule_;
  std::optional<double> clip_norm_;
  bool has_floats_;  ///< Else all variables are float64.
  Tensor controls_;
};

}  // namespace syclone::train
