// A model and its loss as one program over a batch and the variables.
#pragma once

#include <optional>
#include <vector>

#include "train/loss.hpp"
#include "train/program.hpp"
#include "train/variables.hpp"

namespace syclone::train {

/// The entries of `Objective::report`.
enum Reported : std::uint8_t { reported_loss, reported_count, reported_correct };

/// Its program's open inputs are the model's, and then the labels if there are any.
class Objective {
 public:
  struct Setting {
    const Loss& loss;
    const std::vector<Variable>& variables;
    const Tensors& held;  ///< Other values for weights that are no variables.
    const std::vector<std::optional<std::int64_t>>& batch_axes;
    Tensor tick;           ///< A uint64 scalar that random operators draw by.
    int chunks;            ///< See `Loss::count_chunks`.
    bool merges_siblings;  ///< Launches cost the device more than copies of weights do.
  };

  Objective(const interchange::TracedModel& model, const Setting& setting,
            const Loss::Labelling& labelling);

  /// For each variable its gradient or, for a statistic, its next value. Null if it has neither.
  [[nodiscard]] ir::Values differentiate() const;

  /// A vector of the measures. Accuracy costs time, and so is asked for.
  [[nodiscard]] ir::Value report(bool with_accuracy) const;

  [[nodiscard]] ir::Value measure(Reported which) const { return measures_[which]; }

  Program program;
  ir::Values variables;

 private:
  ir::Values measures_;
  ir::Values next_statistics_;  ///< For each variable.
  std::vector<bool> is_statistic_;
  std::vector<Axes> expanded_axes_;
};

}  // namespace syclone::train
