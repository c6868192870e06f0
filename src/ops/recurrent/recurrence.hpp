// One direction of a recurrent layer as an op, and its gradient as another.
#pragma once

#include <cstdint>
#include <memory>

#include "ir/gradient.hpp"
#include "ops/kernels/cell.hpp"

namespace syclone::ops {

struct Recurrence final : ir::Op {
  /// One that the layer lacks is a scalar.
  enum Operand : std::uint8_t {
    inputs,        ///< [time, sequence, gate * unit]: the inputs' share of the sums.
    weights,       ///< [gate * unit, width]
    first_hidden,  ///< [sequence, width]
    first_memory,  ///< [sequence, unit]
    extra,         ///< See `CellProblem`.
    projection,    ///< [width, unit]
    lengths,
    operand_count,
  };

  /// As `CellProblem` has them. Only `RecurrenceGradient` reads the last two.
  enum Result : std::uint8_t { hidden, memory, tape, inner, result_count };

  explicit Recurrence(const CellRule& rule) : rule(rule) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value decompose(ir::Value result) const override;

  CellRule rule;
};

/// Its operands are those of a `Recurrence`, then that one's results, and the gradients of `hidden`
/// and of `memory`, which may be a scalar for none. It gives a gradient for each but the lengths.
struct RecurrenceGradient final : ir::Op {
  static constexpr std::size_t first_result = Recurrence::operand_count;
  static constexpr std::size_t first_seed = first_result + Recurrence::result_count;

  explicit RecurrenceGradient(const CellRule& rule) : rule(rule) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;
  [[nodiscard]] ir::Value decompose(ir::Value result) const override;

  CellRule rule;
};

}  // namespace syclone::ops
