// Launching a pass through time.
#pragma once

#include <utility>
#include <vector>

#include "graph/lowering.hpp"
#include "kernels/cell.hpp"

namespace syclone::ops {

/// A `CellProblem` whose arrays are views still.
class PendingCell {
 public:
  explicit PendingCell(const CellProblem& outline) : outline(outline) {}

  void reads(const void* CellProblem::* array, const ir::View& view) {
    read_.emplace_back(array, view);
  }
  void writes(void* CellProblem::* array, const ir::View& view) {
    written_.emplace_back(array, view);
  }

  /// An array that the forward pass wrote.
  void recalls(void* CellProblem::* array, const ir::View& view) {
    recalled_.emplace_back(array, view);
  }
  [[nodiscard]] const ir::View& view_of(void* CellProblem::* array) const;

  CellProblem operator()(ir::Binder& bind) const;

  CellProblem outline;
  std::optional<ir::View> lengths;

 private:
  std::vector<std::pair<const void* CellProblem::*, ir::View>> read_;
  std::vector<std::pair<void* CellProblem::*, ir::View>> written_;
  std::vector<std::pair<void* CellProblem::*, ir::View>> recalled_;
};

/// Runs all steps, for a node whose first operands are a `Recurrence`'s.
void launch_pass(ir::Lowering& lowering, const PendingCell& cell, DType type, bool is_backward);

}  // namespace syclone::ops
