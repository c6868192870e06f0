#include "ops/outline.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "ops/build.hpp"
#include "ops/control.hpp"

namespace syclone::ops {
namespace {

using Slots = std::vector<ir::Slot>;

/// For each symbol of the outermost graph, the slot that holds its size as a vector of one.
using SymbolSlots = std::map<std::string, ir::Slot>;

/// The live nodes, each just before the first branch or loop that needs it.
std::vector<ir::NodeId> order_late(const ir::Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<ir::NodeId> deadlines(graph.size(), graph.size());
  std::vector<ir::NodeId> order;
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    if (uses[id] == 0) continue;
    if (graph[id].op->is_control_flow()) deadlines[id] = id;
    for (const ir::NodeId input : graph[id].inputs)
      deadlines[input] = std::min(deadlines[input], deadlines[id]);
    order.push_back(id);
  }
  std::ranges::sort(order, {}, [&](ir::NodeId id) { return std::pair(deadlines[id], id); });
  return order;
}

ir::Apply add_again(ir::OpPtr op) {
  return {[op = std::move(op)](ir::Graph& graph, const std::vector<ir::Traced>& operands) {
    Values values;
    for (const ir::Traced& operand : operands) values.push_back(ir::tensor_in(operand));
    const Values results = results_of(graph.add(op, values));
    return std::vector<ir::Traced>(results.begin(), results.end());
  }};
}

/// Integers of this type, written in the symbols of the graph that they are traced into. The
/// operands are the sizes that `symbols` stand for.
ir::Apply restate_sizes(ir::Type type, std::vector<std::string> symbols) {
  return {[type = std::move(type), symbols = std::move(symbols)](
              ir::Graph& graph, const std::vector<ir::Traced>& operands) {
    const auto size_of_symbol = [&](const std::string& name) {
      const ir::Traced& size = operands.at(std::ranges::find(symbols, name) - symbols.begin());
      return ir::tensor_in(size).type().integers().front();
    };
    ir::Dims elements;
    for (const ir::Dim& element : type.elements.value()) {
      if (!elements.emplace_back(element.substitute(size_of_symbol)).is_evaluable())
        throw Undecided("the size of an input is not known");
    }
    const ir::Type restated{type.dtype, type.shape, elements};
    return std::vector<ir::Traced>{all_constant(elements)
                                       ? graph.constant(tensor_of(restated))
                                       : graph.add(std::make_shared<ir::Sizes>(restated))};
  }};
}

/// Writes one graph into one block.
class Outliner {
 public:
  Outliner(const ir::Graph& graph, ir::Block& block)
      : graph_(graph), block_(block), slots_(graph.size()) {}

  /// Says which slot holds a leaf.
  void provide(ir::NodeId id, ir::Slot slot) { slots_[id] = {slot}; }

  /// Appends the instructions and the outputs.
  void write(SymbolSlots symbols) {
    symbols_ = std::move(symbols);
    for (const ir::NodeId id : order_late(graph_)) {
      if (slots_[id].empty()) slots_[id] = write_node(graph_[id]);
    }
    for (const ir::Port& output : graph_.outputs())
      block_.outputs.push_back(slots_[output.node].front());
  }

 private:
  Slots write_node(const ir::Node& node) {
    if (const auto* item = node.as<ir::Item>()) return {slots_[node.inputs[0]].at(item->index)};
    if (node.as<ir::Sizes>() != nullptr) return write_sizes(node);
    Slots operands;
    for (const ir::NodeId input : node.inputs) operands.push_back(slots_[input].front());
    const std::size_t results = std::max<std::size_t>(node.type.items.size(), 1);
    if (!node.op->is_control_flow())
      return block_.append(add_again(node.op), operands, results, node.origin);

    for (const auto& [name, slot] : symbols_) operands.push_back(slot);
    if (const auto* op = node.as<Branch>()) {
      const std::size_t captured = node.inputs.size() - 1;
      const ir::If action{write_body(*op->then, 0, captured),
                          write_body(*op->otherwise, op->then->inputs().size(), captured)};
      return block_.append(action, operands, results, node.origin);
    }
    const auto& op = dynamic_cast<const Loop&>(*node.op);
    operands.insert(operands.begin() + 1, op.stops_early ? operands[1] : ir::omitted);
    return block_.append(write_loop(op, node.type), operands, results, node.origin);
  }

  Slots write_sizes(const ir::Node& node) {
    std::vector<std::string> names;
    Slots operands;
    for (const ir::Dim& element : node.type.elements.value()) {
      std::ignore = element.substitute([&](const std::string& name) {
        names.push_back(name);
        operands.push_back(symbols_.at(name));
        return ir::Dim::symbol(name);
      });
    }
    return block_.append(restate_sizes(node.type, names), operands, 1, node.origin);
  }

  [[nodiscard]] ir::Loop write_loop(const Loop& op, const ir::Type& type) const {
    constexpr std::size_t first = ir::Loop::first_carried;
    const auto body = write_body(*op.body, first, first + op.body->inputs().size());
    body->outputs.insert(body->outputs.begin(),
                         op.stops_early ? body->outputs.front() : ir::omitted);
    ir::Loop action{body, op.carried, op.scanned};
    for (const ir::Type& stacked : type.items | std::views::drop(op.carried)) {
      ir::Type& each = action.declared.emplace_back(ir::Type{stacked.dtype, {}});
      for (const ir::Dim& size : stacked.shape | std::views::drop(1))
        each.shape.push_back(size.is_constant() ? size : 0);
    }
    return action;
  }

  /// A block of `count` inputs and then the symbols. The graph takes those from `first` on.
  [[nodiscard]] std::shared_ptr<ir::Block> write_body(const ir::Graph& graph, std::size_t first,
                                                      std::size_t count) const {
    auto body = std::make_shared<ir::Block>();
    while (body->inputs.size() < count) body->inputs.push_back(body->new_slot());
    SymbolSlots symbols = symbols_;
    for (auto& [name, slot] : symbols) slot = body->inputs.emplace_back(body->new_slot());
    Outliner inner(graph, *body);
    for (const ir::Port& input : graph.inputs()) inner.provide(input.node, body->inputs[first++]);
    inner.write(std::move(symbols));
    return body;
  }

  const ir::Graph& graph_;
  ir::Block& block_;
  std::vector<Slots> slots_;  ///< Of each node's results.
  SymbolSlots symbols_;
};

}  // namespace

ir::Program outline(const ir::Graph& graph) {
  ir::Program program;
  ir::Block& main = program.main;
  Outliner outliner(graph, main);
  SymbolSlots symbols;
  for (const ir::Port& input : graph.inputs()) {
    const ir::Slot slot = main.inputs.emplace_back(main.new_slot());
    outliner.provide(input.node, slot);
    const ir::Dims& shape = graph[input.node].type.shape;
    program.input_shapes.emplace_back(shape);
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis].is_constant() || symbols.contains(to_string(shape[axis]))) continue;
      const ir::Apply measure{[axis](ir::Graph&, const std::vector<ir::Traced>& operands) {
        return std::vector<ir::Traced>{extent(ir::tensor_in(operands[0]), axis)};
      }};
      symbols[to_string(shape[axis])] = main.append(measure, {slot}, 1, "").front();
    }
  }
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* parameter = graph[id].as<ir::Parameter>()) {
      program.initializers.push_back({parameter->name, graph[id].op});
      outliner.provide(id, main.inputs.emplace_back(main.new_slot()));
    }
  }
  outliner.write(std::move(symbols));
  return program;
}

}  // namespace syclone::ops
