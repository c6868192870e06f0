#include "ops/elementwise/expression.hpp"

#include <algorithm>
#include <array>

namespace syclone::ops {
namespace {

using Operand = Expression::Operand;
using Operation = Expression::Operation;

/// The same operations with at most two operands each, and no identity before the last. That would
/// have no step of its own to be saved by.
std::vector<Operation> normalize(const Expression& expression) {
  std::vector<Operation> operations;
  std::vector<Operand> results;
  for (Operation operation : expression.operations) {
    auto& operands = operation.operands;
    for (Operand& operand : operands) {
      if (operand.kind == Operand::Kind::operation) operand = results[operand.index];
    }
    if (operation.fn == Fn::identity && results.size() + 1 < expression.operations.size()) {
      results.push_back(operands[0]);
      continue;
    }
    if (operation.fn == Fn::select) {
      const auto next = static_cast<int>(operations.size());
      operations.push_back({Fn::when, {operands[0], operands[1]}});
      operations.push_back({Fn::unless, {operands[0], operands[2]}});
      operation = {Fn::add,
                   {{Operand::Kind::operation, next + 1}, {Operand::Kind::operation, next}}};
    }
    results.push_back({Operand::Kind::operation, static_cast<int>(operations.size())});
    operations.push_back(std::move(operation));
  }
  return operations;
}

bool is_result_of(const Operand& operand, int operation) {
  return operand.kind == Operand::Kind::operation && operand.index == operation;
}

/// Which operand of an operation is already in the accumulator, or -1.
int accumulated_operand(const Operation& operation, int position) {
  const auto found = std::ranges::find_if(operation.operands, [&](const Operand& operand) {
    return is_result_of(operand, position - 1);
  });
  return found == operation.operands.end() ? -1
                                           : static_cast<int>(found - operation.operands.begin());
}

/// For each operation, the last one that reads its result from a slot, or -1.
std::vector<int> last_slot_reads(const std::vector<Operation>& operations) {
  std::vector<int> last(operations.size(), -1);
  for (int position = 0; position < std::ssize(operations); ++position) {
    const auto& operands = operations[position].operands;
    const int accumulated = accumulated_operand(operations[position], position);
    for (int index = 0; index < std::ssize(operands); ++index) {
      if (index != accumulated && operands[index].kind == Operand::Kind::operation) {
        last[operands[index].index] = position;
      }
    }
  }
  return last;
}

}  // namespace

Expression Expression::call(Fn fn, int arity) {
  Operation operation{fn, {}};
  for (int index = 0; index < arity; ++index) {
    operation.operands.push_back({Operand::Kind::input, index});
  }
  return {{operation}};
}

std::optional<Program> compile(const Expression& expression) {
  const std::vector<Operation> operations = normalize(expression);
  const std::vector<int> last_read = last_slot_reads(operations);
  std::vector<int> slot_of(operations.size(), -1);
  std::array<int, Program::max_slots> busy_until{};
  std::vector<Program::Step> steps;
  Program program;

  bool fits = true;
  const auto append = [&](Fn fn, const Operand& operand, bool swapped) {
    const bool is_input = operand.kind == Operand::Kind::input;
    const bool is_slot = operand.kind == Operand::Kind::operation;
    fits = fits && (!is_input || operand.index < Program::max_inputs);
    steps.push_back(
        {.fn = fn,
         .swapped = swapped,
         .from = is_input  ? Program::From::input
                 : is_slot ? Program::From::slot
                           : Program::From::constant,
         .index = static_cast<std::int8_t>(is_slot ? slot_of[operand.index] : operand.index),
         .constant = operand.constant});
  };

  for (int position = 0; position < std::ssize(operations); ++position) {
    const auto& [fn, operands] = operations[position];
    const int accumulated = accumulated_operand(operations[position], position);
    if (accumulated < 0) append(Fn::identity, operands[0], true);
    if (operands.size() == 2) {
      const bool swapped = accumulated == 1;
      append(fn, operands[swapped ? 0 : 1], swapped && !is_symmetric(fn));
    } else if (fn != Fn::identity) {
      steps.push_back({.fn = fn});
    }
    if (last_read[position] >= 0) {
      auto* slot = std::ranges::find_if(busy_until, [&](int until) { return until <= position; });
      if (slot == busy_until.end()) return std::nullopt;
      *slot = last_read[position];
      slot_of[position] = static_cast<int>(slot - busy_until.begin());
      steps.back().save_to = static_cast<std::int8_t>(slot_of[position]);
      program.slots = std::max(program.slots, slot_of[position] + 1);
    }
  }
  if (!fits || steps.size() > Program::max_steps) return std::nullopt;
  program.length =
      static_cast<int>(std::ranges::copy(steps, program.steps.begin()).out - program.steps.begin());
  return program;
}

}  // namespace syclone::ops
