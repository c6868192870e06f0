#include "ops/trace.hpp"

#include <limits>
#include <utility>

#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::ops {
namespace {

using ir::Traced;

constexpr int max_instructions = 1'000'000;

/// Null for an operand that is omitted.
Value optional_tensor(const Traced& traced) {
  return std::holds_alternative<std::monostate>(traced) ? Value() : ir::tensor_in(traced);
}

/// A sparse matrix is the vector of its values, and only its own node knows the pattern.
Value dense_tensor(const Traced& traced) {
  const Value value = ir::tensor_in(traced);
  require(!as_sparse(value), "it takes no sparse matrix: use the values, or the dense form");
  return value;
}

Values dense_tensors(std::span<const Traced> items) {
  Values values;
  for (const Traced& item : items) values.push_back(dense_tensor(item));
  return values;
}

std::optional<std::int64_t> known_position(const Traced& traced) {
  const Value position = optional_tensor(traced);
  if (!position) return std::nullopt;
  const auto& elements = position.type().elements;
  if (!elements || elements->size() != 1) throw Undecided("a position is not known");
  return elements->front().value();
}

/// Has the scanned values give the count if there is none, and a run check their lengths.
void count_steps(LoopOperands& operands) {
  for (Value& x : operands.scanned) {
    require(x.rank() > 0, "it cannot scan a scalar");
    if (!operands.count) operands.count = extent(x, 0);
    if (x.shape()[0] != operands.count.type().integers().at(0))
      x = split_axis(x, 0, {flatten(operands.count)});
  }
}

}  // namespace

std::vector<Traced> Tracer::trace(const ir::Block& block, std::vector<Traced> arguments) {
  ir::check_depth(depth_++);
  List slots(block.slots);
  const auto read = [&](const std::vector<ir::Slot>& from) {
    List values;
    for (const ir::Slot slot : from) values.push_back(slot == ir::omitted ? Traced() : slots[slot]);
    return values;
  };
  const auto write = [&](const std::vector<ir::Slot>& to, List values) {
    values.resize(to.size());
    for (std::size_t index = 0; index < to.size(); ++index) {
      if (to[index] != ir::omitted) slots[to[index]] = std::move(values[index]);
    }
  };
  write(block.inputs, std::move(arguments));
  const std::string outer_origin = graph_.origin();
  for (const ir::Instruction& instruction : block.instructions)
    write(instruction.outputs, trace(instruction, read(instruction.inputs)));
  graph_.set_origin(outer_origin);
  --depth_;
  return read(block.outputs);
}

std::vector<Traced> Tracer::trace(const ir::Instruction& instruction,
                                  std::vector<Traced> operands) {
  if (!instruction.origin.empty()) graph_.set_origin(instruction.origin);
  return blaming(instruction.origin, [&] {
    require(++instructions_ <= max_instructions, "the model is past the limit of ",
            max_instructions, " nodes");
    List results =
        std::visit([&](const auto& action) { return this->apply(action, std::move(operands)); },
                   instruction.action);
    require(results.size() >= instruction.outputs.size(), "it gives ", results.size(),
            " outputs: expected ", instruction.outputs.size());
    return results;
  });
}

Tracer::List Tracer::apply(const ir::Apply& action, List operands) {
  if (action.needs_host) {
    std::vector<DType> types;
    for (const Traced& operand : operands) {
      if (const auto* value = std::get_if<Value>(&operand)) types.push_back(value->dtype());
    }
    if (action.needs_host(types)) throw Undecided("only the host can run it");
  }
  return action.build(graph_, std::move(operands));
}

Tracer::List Tracer::apply(const ir::Invoke& action, List operands) {
  const std::shared_ptr<const ir::Block> body = action.body_for(operands);
  return trace(*body, std::move(operands));
}

Tracer::List Tracer::apply(const ir::If& action, List operands) {
  const Value condition = ir::tensor_in(operands.front());
  require(condition.dtype() == DType::boolean, "its condition is ", condition.dtype(),
          ": expected bool");
  operands.erase(operands.begin());
  if (const auto known = condition.scalar())
    return trace(*known != 0 ? *action.then : *action.otherwise, std::move(operands));
  if (const auto assumed = assume ? assume(condition) : std::nullopt)
    return trace(*assumed ? *action.then : *action.otherwise, std::move(operands));
  require_control_flow();
  const Values results = branch(condition, [&](Body& body, bool holds) {
    return trace_body(holds ? *action.then : *action.otherwise, body, {}, operands);
  });
  return {results.begin(), results.end()};
}

Tracer::List Tracer::apply(const ir::Loop& action, List operands) {
  const auto given = std::span<const Traced>(operands).subspan(ir::Loop::first_carried);
  const auto captured = given.subspan(action.carried + action.scanned);
  // A sparse matrix is an error whether or not the loop is left to the runtime.
  for (const Traced& operand : given.first(action.carried + action.scanned)) {
    if (std::holds_alternative<Value>(operand)) dense_tensor(operand);
  }
  require_control_flow();
  LoopOperands loop_operands{optional_tensor(operands[0]),
                             dense_tensors(given.first(action.carried)),
                             dense_tensors(given.subspan(action.carried, action.scanned))};
  count_steps(loop_operands);

  if (action.body->outputs.front() == ir::omitted) {  // A scan has no step and no condition.
    const Values results = loop(loop_operands, [&](Body& body, const Values& values) {
      List arguments(ir::Loop::first_carried);
      arguments.insert(arguments.end(), values.begin(), values.end());
      const Values outputs = trace_body(*action.body, body, std::move(arguments), captured);
      return Values(outputs.begin() + 1, outputs.end());
    });
    return {results.begin(), results.end()};
  }

  // The op has neither of its own, so it carries the condition and then the step's number.
  const Value given_condition = optional_tensor(operands[1]);
  const Value truth = graph_.scalar(1, DType::boolean);
  const Value condition = given_condition ? as_scalar(given_condition) : truth;
  loop_operands.stops_early = !loop_operands.count || condition.scalar() != 1;
  if (!loop_operands.count)
    loop_operands.count = graph_.integers({std::numeric_limits<std::int64_t>::max()});
  loop_operands.carried.insert(loop_operands.carried.begin(),
                               {condition, graph_.scalar(0, DType::int64)});
  bool always_goes_on = true;
  const auto trace_step = [&](Body& body, const Values& values) {
    const Value step = values[1];
    List arguments(values.begin(), values.end());
    arguments[0] = step;
    arguments[1] = loop_operands.stops_early ? values[0] : body.capture(truth);
    Values outputs = trace_body(*action.body, body, std::move(arguments), captured);
    outputs[0] = as_scalar(outputs[0]);
    always_goes_on = outputs[0].scalar() == 1;
    outputs.insert(outputs.begin() + 1, step + 1);
    return outputs;
  };
  Values results = loop(loop_operands, trace_step);
  if (given_condition && !loop_operands.stops_early && !always_goes_on) {
    loop_operands.stops_early = true;
    results = loop(loop_operands, trace_step);
  }
  return {results.begin() + 2, results.end()};
}

Tracer::List Tracer::apply(const ir::Container& action, List operands) {
  using Kind = ir::Container::Kind;
  if (action.kind == Kind::construct) return {dense_tensors(operands)};
  operands.resize(3);
  const bool is_present = !std::holds_alternative<std::monostate>(operands[0]);
  if (action.kind == Kind::has_element) return {graph_.scalar(is_present ? 1 : 0, DType::boolean)};
  if (action.kind == Kind::get_element) {
    require(is_present, "the optional is empty");
    return {std::move(operands[0])};
  }
  Values& items = ir::sequence_in(operands[0]);
  const auto place = [&](const Traced& position) {
    return items.begin() + action.index_for(known_position(position), std::ssize(items));
  };
  switch (action.kind) {
    case Kind::length: return {graph_.scalar(static_cast<double>(items.size()), DType::int64)};
    case Kind::at: return {*place(operands[1])};
    case Kind::insert: items.insert(place(operands[2]), dense_tensor(operands[1])); break;
    case Kind::erase: items.erase(place(operands[1])); break;
    default:
      require(!items.empty(), "the sequence is empty");
      return {action.kind == Kind::stack ? stack(items, action.axis) : join(items, action.axis)};
  }
  return {std::move(items)};
}

Values Tracer::trace_body(const ir::Block& block, Body& body, List arguments,
                          std::span<const Traced> captured) {
  const std::vector<int> readers = block.last_readers();
  for (const Traced& outer : captured) {
    const bool is_read = readers[block.inputs.at(arguments.size())] >= 0;
    Traced& inner = arguments.emplace_back(is_read ? outer : Traced());
    if (auto* value = std::get_if<Value>(&inner)) *value = body.capture(*value);
    if (auto* items = std::get_if<Values>(&inner)) {
      for (Value& item : *items) item = body.capture(item);
    }
  }
  Tracer nested(body.graph(), control_flow_);
  nested.depth_ = depth_;
  nested.instructions_ = instructions_;
  const List outputs = nested.trace(block, std::move(arguments));
  instructions_ = nested.instructions_;
  Values values;
  for (const ir::Slot slot : block.outputs)
    values.push_back(slot == ir::omitted ? Value() : ir::tensor_in(outputs[values.size()]));
  return values;
}

void Tracer::require_control_flow() const {
  if (control_flow_ == ControlFlow::undecided) throw Undecided("its path depends on a run");
}

}  // namespace syclone::ops
