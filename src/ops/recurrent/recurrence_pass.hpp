// Launching a pass through time.
#pragma once

#include <utility>
#include <vector>

#include "device/lowering.hpp"
#include "ops/kernels/cell.hpp"

namespace syclone::ops {

/// A `CellProblem` whose arrays are views still.
class PendingCell {
 public:
  explicit PendingCell(const CellProblem& outline) : outline(outline) {}

  void reads(const void* CellProblem::* array, const View& view) {
    read_.emplace_back(array, view);
  }
  void writes(void* CellProblem::* array, const View& view) {
    written_.emplace_back(array, view);
  }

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

/// Runs all steps, for a node whose first operands are a `Recurrence`'s.
void launch_pass(Lowering& lowering, const PendingCell& cell, DType type, bool is_backward);

}  // namespace syclone::ops
