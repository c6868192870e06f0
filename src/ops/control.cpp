#include "ops/control.hpp"

#include <algorithm>

#include "ops/build.hpp"

namespace syclone::ops {
namespace {

using ir::Dim;

const ir::Type& output_type(const ir::Graph& graph, std::size_t index) {
  return graph[graph.outputs()[index].node].type;
}

Values part(const Values& values, std::size_t first, std::size_t count) {
  const auto kept = std::span(values).subspan(first, count);
  return {kept.begin(), kept.end()};
}

void append(Values& values, const Values& more) {
  values.insert(values.end(), more.begin(), more.end());
}

Values capture_all(Body& body, const Values& outer) {
  Values inner;
  for (const Value value : outer) inner.push_back(value ? body.capture(value) : Value());
  return inner;
}

/// Computes `graph` again, and gives the gradient of each input that is wanted. Null for others.
Values pull_through(const ir::Graph& graph, Body& body, Values inputs, const Values& seeds,
                    const std::vector<bool>& wanted) {
  require(!graph.needs(&ir::Op::is_random),
          "its body draws random numbers, which the backward pass could not draw again");
  Values sources;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    Value& input = inputs[index];
    // A new node, as one value may be several of the inputs.
    if (wanted[index])
      sources.push_back(
          input = ir::make<ir::Conform>({input, shape_of(input)}, all_axes(input.rank())));
  }
  const Values found = pull_back(splice(graph, body.graph(), inputs), seeds, sources);
  Values all(inputs.size());
  for (std::size_t index = 0, next = 0; index < all.size(); ++index) {
    if (wanted[index]) all[index] = or_zeros(found[next++], inputs[index]);
  }
  return all;
}

/// The wanted operands after the first that hold floats.
std::vector<bool> wanted_floats(const Pullback& p) {
  std::vector<bool> wanted;
  for (std::size_t index = 1; index < p.wanted.size(); ++index)
    wanted.push_back(p.wanted[index] && is_float(p.operand(index).dtype()));
  return wanted;
}

}  // namespace

Value Body::argument(DType dtype, const ir::Dims& shape) {
  return graph_->add_input({"", dtype, {}}, shape);
}

Value Body::capture(Value outer) {
  Value& image = images_[outer.id()];
  if (image) return image;
  if (outer.as<ir::Constant>() != nullptr || outer.as<ir::Sizes>() != nullptr)
    return image = graph_->add(outer.node().op);
  captured_.push_back(outer);
  return image = argument(outer.dtype(), outer.shape());
}

std::shared_ptr<const ir::Graph> Body::finish(const Values& outputs) {
  for (const Value output : outputs) graph_->add_output({"", output.dtype(), {}}, output);
  return graph_;
}

ir::Type Branch::infer(const ir::Operands& /*operands*/) const {
  require(then->outputs().size() == otherwise->outputs().size(),
          "its branches give different numbers of outputs");
  ir::Type type;
  for (std::size_t index = 0; index < then->outputs().size(); ++index) {
    const ir::Type& a = output_type(*then, index);
    const ir::Type& b = output_type(*otherwise, index);
    require(a.dtype == b.dtype && a.rank() == b.rank(), "its branches give ", a.dtype, a.shape,
            " and ", b.dtype, b.shape, ": expected one type and rank");
    ir::Dims shape = a.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != b.shape[axis]) shape[axis] = Dim::unknown();
    }
    type.items.push_back({a.dtype, shape});
  }
  return type;
}

Values Branch::gradients(const Pullback& p) const {
  const Values captured = part(p.result.inputs(), 1, p.wanted.size() - 1);
  const std::vector<bool> wanted = wanted_floats(p);
  if (std::ranges::count(wanted, true) == 0) return {};
  const Values results = branch(p.operand(0), [&](Body& body, bool holds) {
    const ir::Graph& taken = holds ? *then : *otherwise;
    const std::size_t first = holds ? 0 : then->inputs().size();
    const std::size_t count = taken.inputs().size();
    const auto from = wanted.begin() + static_cast<std::ptrdiff_t>(first);
    const Values own = pull_through(taken, body, capture_all(body, part(captured, first, count)),
                                    capture_all(body, p.seeds), {from, wanted.end()});
    Values outputs;
    for (std::size_t index = 0; index < captured.size(); ++index) {
      if (!wanted[index]) continue;
      const bool is_own = first <= index && index < first + count;
      outputs.push_back(is_own ? own[index - first] : zeros_like(body.capture(captured[index])));
    }
    return outputs;
  });
  Values all(1);
  for (auto next = results.begin(); const bool is_wanted : wanted)
    all.push_back(is_wanted ? *next++ : Value());
  return all;
}

Values branch(Value condition, const std::function<Values(Body&, bool)>& build) {
  Values operands{as_scalar(condition)};
  const auto make = [&](bool holds) {
    Body body(condition.graph());
    auto graph = body.finish(build(body, holds));
    append(operands, body.captured());
    return graph;
  };
  const auto then = make(true);
  const auto otherwise = make(false);
  return results_of(ir::make<Branch>(operands, then, otherwise));
}

ir::Type Loop::infer(const ir::Operands& operands) const {
  const Dim steps = stops_early ? Dim::unknown() : max(operands[0].integers().at(0), 0);
  ir::Type type;
  for (std::size_t index = 0; index < body->outputs().size(); ++index) {
    const ir::Type& each = index < carried ? operands[1 + index] : output_type(*body, index);
    ir::Dims shape = each.shape;
    if (index >= carried) shape.insert(shape.begin(), steps);
    type.items.push_back({each.dtype, shape});
  }
  return type;
}

/// A first loop keeps what each step began with. A second goes through the steps backwards, and
/// computes each again.
Values Loop::gradients(const Pullback& p) const {
  require(!stops_early, "its condition can end it early, and only a counted loop has a gradient");
  const Value count = p.operand(0);
  const Values operands = part(p.result.inputs(), 1, p.wanted.size() - 1);
  const std::size_t varying = carried + scanned;
  const Values captured = part(operands, varying, operands.size() - varying);
  const auto with_captured = [&](Body& inner, Values inputs) {
    append(inputs, capture_all(inner, captured));
    return inputs;
  };
  const Values kept = loop(
      {count, part(operands, 0, carried), part(operands, carried, scanned)},
      [&](Body& inner, const Values& in) {
        Values outputs = part(splice(*body, inner.graph(), with_captured(inner, in)), 0, carried);
        append(outputs, part(in, 0, carried));
        return outputs;
      });

  // The gradients of carried and captured values are carried, and those of scanned ones stacked.
  std::vector<bool> wanted = wanted_floats(p);
  std::vector<std::size_t> summed;
  std::vector<std::size_t> stacked;
  LoopOperands backwards{count, {}, part(kept, carried, carried)};
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (index < carried) wanted[index] = is_float(operands[index].dtype());
    if (!wanted[index]) continue;
    if (carried <= index && index < varying) {
      stacked.push_back(index);
    } else {
      summed.push_back(index);
      backwards.carried.push_back(
          or_zeros(index < carried ? p.seeds[index] : Value(), operands[index]));
    }
  }
  if (summed.empty() && stacked.empty()) return {};
  append(backwards.scanned, part(operands, carried, scanned));
  for (const Value seed : part(p.seeds, carried, p.seeds.size() - carried)) {
    if (seed) backwards.scanned.push_back(seed);
  }
  for (Value& values : backwards.scanned) values = flip(values, 0);

  const Values results = loop(backwards, [&](Body& inner, const Values& in) {
    Values seeds(p.seeds.size());
    for (std::size_t slot = 0; slot < summed.size() && summed[slot] < carried; ++slot)
      seeds[summed[slot]] = in[slot];
    for (std::size_t index = carried, next = summed.size() + varying; index < seeds.size();
         ++index) {
      if (p.seeds[index]) seeds[index] = in[next++];
    }
    const Values found = pull_through(
        *body, inner, with_captured(inner, part(in, summed.size(), varying)), seeds, wanted);
    Values outputs;
    for (const std::size_t index : summed)
      outputs.push_back(index < carried ? found[index] : in[outputs.size()] + found[index]);
    for (const std::size_t index : stacked) outputs.push_back(found[index]);
    return outputs;
  });

  Values all(p.wanted.size());
  auto next = results.begin();
  for (const std::size_t index : summed) all[1 + index] = *next++;
  for (const std::size_t index : stacked) all[1 + index] = flip(*next++, 0);
  return all;
}

Values loop(const LoopOperands& operands,
            const std::function<Values(Body&, const Values&)>& build) {
  Body body(operands.count.graph());
  Values arguments;
  for (const Value first : operands.carried)
    arguments.push_back(body.argument(first.dtype(), first.shape()));
  for (const Value all : operands.scanned) {
    require(all.rank() > 0, "it cannot scan a scalar");
    arguments.push_back(body.argument(all.dtype(), {all.shape().begin() + 1, all.shape().end()}));
  }
  Values outputs = build(body, arguments);
  require(outputs.size() >= operands.carried.size(), "its body gives too few outputs");
  for (std::size_t index = 0; index < operands.carried.size(); ++index) {
    require(outputs[index].dtype() == arguments[index].dtype(), "a carried value changes its type");
    outputs[index] = blaming("a carried value must keep its shape",
                             [&] { return conform(outputs[index], arguments[index]); });
  }
  Values all{cast(as_scalar(operands.count), DType::int64)};
  for (const Values& more : {operands.carried, operands.scanned, body.captured()})
    append(all, more);
  return results_of(ir::make<Loop>(all, body.finish(outputs), operands.carried.size(),
                                   operands.scanned.size(), operands.stops_early));
}

}  // namespace syclone::ops
