// Launching a pass through time.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ops/kernels/cell.hpp"
#include "ops/recurrent/recurrence.hpp"

namespace syclone::ops {

/// A `CellProblem` whose arrays are views, ready to be bound.
class PendingCell {
 public:
  explicit PendingCell(const CellProblem& outline) : outline(outline) {}

  void reads(const void* CellProblem::* array, const View& view) {
    read_.emplace_back(array, view);
  }
  void writes(void* CellProblem::* array, const View& view) { written_.emplace_back(array, view); }

  /// An array that the forward pass wrote.
  void recalls(void* CellProblem::* array, const View& view) {
    recalled_.emplace_back(array, view);
  }
  [[nodiscard]] const View& view_of(void* CellProblem::* array) const;

  CellProblem operator()(Binder& bind) const;

  CellProblem outline;
  std::optional<View> lengths;

 private:
  std::vector<std::pair<const void* CellProblem::*, View>> read_;
  std::vector<std::pair<void* CellProblem::*, View>> written_;
  std::vector<std::pair<void* CellProblem::*, View>> recalled_;
};

/// A part of each time step: a product with the weights, and then one phase of the cell.
struct CellStage {
  /// The weights as [sum * unit, k].
  [[nodiscard]] View arrange(const View& given) const;

  /// As [sequence, k].
  [[nodiscard]] View left_factor(const PendingCell& cell, std::int32_t step) const;

  /// How many values it computes for each sequence.
  [[nodiscard]] std::int32_t units(const CellProblem& p) const {
    return phase == Phase::project || phase == Phase::project_back ? p.width : p.units;
  }

  /// Identifies what `arrange` does.
  [[nodiscard]] std::string name() const;

  Phase phase;
  void* CellProblem::* left;        ///< The array that holds the left factor.
  std::int32_t Moment::* position;  ///< Its place in that array.
  Recurrence::Operand weights = Recurrence::weights;

  /// The thirds of a GRU's gates that it takes, or all three for any other cell.
  int first_third = 0;
  int thirds = 3;
};

/// A forward or backward pass: each of `steps` runs all `stages` in order.
struct RecurrentPass {
  std::shared_ptr<const PendingCell> cell;  ///< The launches of all steps share it.
  std::vector<CellStage> stages;
  std::int32_t steps;
};

/// Launches a whole pass. Asked only for float32 and the common gate functions.
extern Hook<bool(Lowering&, const RecurrentPass&)> tuned_recurrent_pass;

/// Runs all steps, for a node whose first operands are a `Recurrence`'s.
void launch_pass(Lowering& lowering, const PendingCell& cell, DType type, bool is_backward);

}  // namespace syclone::ops
