// The arrays of a recurrence and of its gradient, and the sums over all steps.
#include "ops/elementwise/map.hpp"
#include "ops/linalg/outer.hpp"
#include "ops/recurrent/recurrence.hpp"
#include "ops/recurrent/recurrence_pass.hpp"
#include "ops/reduce/reduction.hpp"

namespace syclone::ops {
namespace {

using Kind = CellRule::Kind;
using P = CellProblem;

View at(const View& view, std::int64_t position) {
  return view.with(view.layout.sliced(0, position, 1).axes(1, view.layout.rank()));
}

/// What both passes begin with.
PendingCell outline_cell(Lowering& lowering, const CellRule& rule) {
  constexpr std::int64_t max_steps = 1'000'000;
  const ir::Operands& operands = lowering.operands();
  const DType type = operands[Recurrence::inputs].dtype;
  const Shape inputs = ir::to_shape(operands[Recurrence::inputs].shape);
  require(inputs[0] <= max_steps, "the sequence is past the limit of ", max_steps, " steps");
  // States and gates are the factors of products, and are stored as those are.
  const bool narrows = lowering.emitter().target().prefers().half_storage == HalfStorage::preferred;
  PendingCell cell({.rule = rule,
                    .stored = narrows ? lowering.factor_type() : type,
                    .steps = to_int32(inputs[0]),
                    .batch = to_int32(inputs[1]),
                    .units = to_int32(inputs[2] / rule.gates()),
                    .width = to_int32(operands[Recurrence::first_hidden].shape[1].value())});
  if (operands[Recurrence::extra].rank() != 0)
    cell.reads(&P::extra, dense_input(lowering, Recurrence::extra, type));
  if (operands[Recurrence::lengths].rank() != 0)
    cell.lengths = dense_input(lowering, Recurrence::lengths);
  return cell;
}

bool is_empty(const CellProblem& p) {
  return p.steps == 0 || p.batch == 0 || p.units == 0 || p.width == 0;
}

/// The gradients of the weights, each one sum over all steps and sequences.
class WeightGradients {
 public:
  WeightGradients(Lowering& lowering, const PendingCell& cell)
      : lowering_(lowering),
        emit_(lowering.emitter()),
        cell_(cell),
        p_(cell.outline),
        type_(lowering.type().dtype),
        sums_(rows(cell.view_of(&P::sum_gradients), false)) {}

  [[nodiscard]] View of_weights() const {
    const View hidden = rows(result(Recurrence::hidden), false);
    if (p_.rule.kind != Kind::gru_reset_first) return multiply(sums_, hidden);
    View whole = emit_.allocate(type_, {std::int64_t{3} * p_.units, p_.units});
    const auto fill = [&](std::int64_t gate, std::int64_t count, const View& state) {
      copy(emit_, multiply(gates(gate, count), state),
           whole.with(whole.layout.sliced(0, gate * p_.units, count * p_.units)));
    };
    fill(0, 2, hidden);
    fill(2, 1, rows(result(Recurrence::inner), false));
    return whole;
  }

  [[nodiscard]] View of_projection() const {
    return multiply(rows(cell_.view_of(&P::output_gradients), false),
                    rows(result(Recurrence::inner), false));
  }

  [[nodiscard]] View of_extra() const {
    const auto sum = [&](std::int64_t gate, const std::optional<View>& factors) {
      return at(launch_reduction(emit_, {}, gates(gate, 1), {0}, type_, type_, factors), 0);
    };
    if (!p_.rule.has_memory()) return sum(2, std::nullopt);
    const View whole = emit_.allocate(type_, {3, p_.units});
    // The output gate sees the new memory, and the others the old.
    for (std::int64_t gate = 0; gate < 3; ++gate)
      copy(emit_, sum(gate, rows(result(Recurrence::memory), gate == 1)), at(whole, gate));
    return whole.with(Layout::dense({whole.layout.size()}));
  }

 private:
  [[nodiscard]] View result(Recurrence::Result index) const {
    return dense_input(lowering_, RecurrenceGradient::first_result + index);
  }

  /// A row for each step and sequence. Of an array by position, those before or after the step.
  [[nodiscard]] View rows(const View& array, bool is_after) const {
    const bool skips = array.shape()[0] > p_.steps && is_after != p_.rule.backwards;
    const Layout steps = array.layout.sliced(0, skips ? 1 : 0, p_.steps);
    return array.with(
        steps.reshaped({std::int64_t{p_.steps} * p_.batch, array.shape()[2]}).value());
  }

  [[nodiscard]] View gates(std::int64_t first, std::int64_t count) const {
    return sums_.with(sums_.layout.sliced(1, first * p_.units, count * p_.units));
  }

  [[nodiscard]] View multiply(const View& a, const View& b) const {
    const View sums = launch_outer(emit_, {a, b}, type_, p_.stored, type_);
    return sums.with(sums.layout.reshaped({a.shape()[1], b.shape()[1]}).value());
  }

  Lowering& lowering_;
  Emitter& emit_;
  const PendingCell& cell_;
  const CellProblem& p_;
  DType type_;
  View sums_;
};

}  // namespace

View Recurrence::lower(Lowering& lowering) const {
  Emitter& emit = lowering.emitter();
  const DType type = lowering.type().dtype;
  PendingCell cell = outline_cell(lowering, rule);
  const CellProblem& p = cell.outline;
  cell.reads(&P::inputs, dense_input(lowering, inputs, p.stored));
  const auto add = [&](Result result, void* P::* array, DType dtype, bool exists) {
    const Extents shape = ir::to_extents(lowering.type().items[result].shape);
    View view = emit.allocate(dtype, shape);
    if (exists) cell.writes(array, view);
    lowering.give_item(result, view);
    return view;
  };
  const std::int64_t start = rule.backwards ? p.steps : 0;
  View states = add(hidden, &P::hidden, p.stored, true);
  copy(emit, lowering.input(first_hidden), at(states, start));
  const View memories = add(memory, &P::memory, type, rule.has_memory());
  if (rule.has_memory()) copy(emit, lowering.input(first_memory), at(memories, start));
  add(tape, &P::tape, p.stored, lowering.needs_item(tape) || rule.kind == Kind::gru_reset_first);
  add(inner, &P::inner, p.stored, rule.has_inner());
  if (!is_empty(p)) launch_pass(lowering, cell, type, false);
  return states;
}

View RecurrenceGradient::lower(Lowering& lowering) const {
  Emitter& emit = lowering.emitter();
  const DType type = lowering.type().dtype;
  PendingCell cell = outline_cell(lowering, rule);
  const CellProblem& p = cell.outline;
  const std::int64_t sums = std::int64_t{rule.gates()} * p.units;
  const View nothing = zero(emit, type);
  const auto add = [&](void* P::* array, DType dtype, const Extents& shape) {
    View view = emit.allocate(dtype, shape);
    cell.writes(array, view);
    return view;
  };
  const auto recall = [&](void* P::* array, Recurrence::Result result, DType dtype) {
    cell.recalls(array, dense_input(lowering, first_result + result, dtype));
  };
  // A carry starts at zero, and ends as the gradient of a first state.
  const auto add_carry = [&](void* P::* array, const void* P::* seeds, Recurrence::Result state,
                             DType dtype) {
    const auto first = std::size_t{Recurrence::first_hidden} + static_cast<std::size_t>(state);
    const View carry = add(array, type, ir::to_extents(lowering.operands()[first].shape));
    View start = nothing;
    if (lowering.operands()[first_seed + state].rank() != 0) {
      const View seed = dense_input(lowering, first_seed + state, dtype);
      cell.reads(seeds, seed);
      if (p.steps == 0) start = at(seed, 0);
    }
    copy(emit, start, carry);
    lowering.give_item(first, carry);
  };

  recall(&P::hidden, Recurrence::hidden, p.stored);
  recall(&P::tape, Recurrence::tape, p.stored);
  add_carry(&P::hidden_carry, &P::hidden_seed, Recurrence::hidden, p.stored);
  if (rule.has_memory()) {
    recall(&P::memory, Recurrence::memory, type);
    add_carry(&P::memory_carry, &P::memory_seed, Recurrence::memory, type);
  }
  const View of_sums = add(&P::sum_gradients, p.stored, {p.steps + 1, p.batch, sums});
  copy(emit, nothing, at(of_sums, rule.backwards ? 0 : p.steps));
  View of_inputs = rule.kind == Kind::gru
                       ? add(&P::input_gradients, p.stored, {p.steps, p.batch, sums})
                       : of_sums.with(of_sums.layout.sliced(0, rule.backwards ? 1 : 0, p.steps));
  if (rule.kind == Kind::projected_lstm)
    add(&P::output_gradients, p.stored, {p.steps, p.batch, p.width});
  if (!is_empty(p)) launch_pass(lowering, cell, type, true);

  lowering.give_item(Recurrence::inputs, of_inputs);
  const WeightGradients of(lowering, cell);
  if (lowering.needs_item(Recurrence::weights))
    lowering.give_item(Recurrence::weights, of.of_weights());
  if (lowering.needs_item(Recurrence::extra)) lowering.give_item(Recurrence::extra, of.of_extra());
  if (lowering.needs_item(Recurrence::projection))
    lowering.give_item(Recurrence::projection, of.of_projection());
  return of_inputs;
}

}  // namespace syclone::ops
