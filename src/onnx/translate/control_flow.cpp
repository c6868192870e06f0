#include "onnx/translate/control_flow.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "onnx/io/ports.hpp"
#include "onnx/translate/schema.hpp"
#include "ops/build.hpp"

namespace syclone::interchange {
namespace {

constexpr std::size_t first_carried = ir::Loop::first_carried;

/// What a body declares of its outputs from `first` on, with 0 for an open size.
std::vector<ir::Type> declared_outputs(const onnx::GraphProto& body, std::size_t first) {
  std::vector<ir::Type> types;
  for (const auto& output : body.output() | std::views::drop(first)) {
    const TensorInfo info = read_port(output);
    ir::Type& type = types.emplace_back(ir::Type{info.dtype, {}});
    for (const auto& size : info.shape)
      type.shape.emplace_back(size.index() == 0 ? std::get<0>(size) : 0);
  }
  return types;
}

Slots joined(Slots first, const Slots& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Translates one node that holds graphs.
class ControlNode {
 public:
  ControlNode(const onnx::NodeProto& node, const std::string& origin, const DialectPtr& dialect)
      : node_(node), origin_(origin), dialect_(dialect), names_(captured_names(node)) {}

  Slots add_if(ir::Block& block, const Slots& operands, const Slots& captured) const {
    const ir::If action{body("then_branch", 0), body("else_branch", 0)};
    const std::size_t results = action.then->outputs.size();
    require(results == action.otherwise->outputs.size(),
            "its branches give different numbers of outputs");
    return block.append(action, joined(operands, captured), results, origin_);
  }

  Slots add_loop(ir::Block& block, Slots operands, const Slots& captured) const {
    operands.resize(std::max(operands.size(), first_carried), ir::omitted);
    const std::size_t carried = operands.size() - first_carried;
    const auto step = body("body", operands.size());
    require(step->outputs.size() > carried, "its body gives too few outputs");
    require(step->outputs.front() != ir::omitted, "its body gives no condition");
    const ir::Loop action{step, carried, 0, declared_outputs(subgraph(node_, "body"), 1 + carried)};
    return block.append(action, joined(operands, captured), step->outputs.size() - 1, origin_);
  }

  /// A loop scans along the first axis and forwards, so other ways are turned into that.
  Slots add_scan(ir::Block& block, Slots operands, const Slots& captured,
                 std::string_view directions) const {
    const std::int64_t scanned = find_attribute(node_, "num_scan_inputs")->i();
    require(0 < scanned && scanned <= std::ssize(operands),
            "its inputs do not fit num_scan_inputs");
    const std::size_t carried = operands.size() - scanned;
    const auto step = body("body", operands.size());
    require(step->outputs.size() >= carried, "its body gives too few outputs");
    add_step_and_condition(*step);

    for (std::size_t index = 0; ir::Slot& x : std::span(operands).subspan(carried)) {
      x = move_axis(block, x, entry("scan_input_axes", index), 0);
      if (entry(directions, index++) != 0) x = flip(block, x);
    }
    const ir::Loop action{step, carried, static_cast<std::size_t>(scanned),
                          declared_outputs(subgraph(node_, "body"), carried)};
    Slots results =
        block.append(action, scan_operands(operands, captured), step->outputs.size() - 1, origin_);
    for (std::size_t index = 0; ir::Slot& y : std::span(results).subspan(carried)) {
      if (entry("scan_output_directions", index) != 0) y = flip(block, y);
      y = move_axis(block, y, 0, entry("scan_output_axes", index++));
    }
    return results;
  }

  /// In opset 8 the first input holds the sequences' lengths, and all others have a batch axis.
  /// So it is a scan along that axis, of a scan.
  Slots add_batched_scan(ir::Block& block, Slots operands, const Slots& captured) const {
    require(operands.front() == ir::omitted, "sequence_lens is not supported");
    operands.erase(operands.begin());
    const auto each = std::make_shared<ir::Block>();
    const auto take = [&](Slots slots) {
      for (ir::Slot& slot : slots) slot = each->inputs.emplace_back(each->new_slot());
      return slots;
    };
    const Slots samples = take(operands);
    each->outputs = add_scan(*each, samples, take(captured), "directions");
    const std::size_t results = each->outputs.size();
    add_step_and_condition(*each);

    ir::Loop action{each, 0, operands.size(), declared_outputs(subgraph(node_, "body"), 0)};
    const std::size_t carried = operands.size() - find_attribute(node_, "num_scan_inputs")->i();
    for (ir::Type& type : std::span(action.declared).subspan(carried))
      type.shape.insert(type.shape.begin(), 0);
    return block.append(action, scan_operands(operands, captured), results, origin_);
  }

 private:
  [[nodiscard]] std::shared_ptr<ir::Block> body(std::string_view attribute,
                                                std::size_t arguments) const {
    const onnx::GraphProto& graph = subgraph(node_, attribute);
    require(std::cmp_equal(graph.input_size(), arguments), "its inputs do not fit its body");
    Translator translator(dialect_);
    for (const auto& input : graph.input()) translator.add_input(input.name());
    for (const std::string& name : names_) translator.capture(name);
    translator.add_contents(graph);
    return std::make_shared<ir::Block>(std::move(translator).finish());
  }

  /// Gives a scan's body the ports of a loop's, which it does not use.
  static void add_step_and_condition(ir::Block& step) {
    step.inputs.insert(step.inputs.begin(), {step.new_slot(), step.new_slot()});
    step.outputs.insert(step.outputs.begin(), ir::omitted);
  }

  static Slots scan_operands(const Slots& operands, const Slots& captured) {
    return joined(joined(Slots(first_carried, ir::omitted), operands), captured);
  }

  /// An entry of a list attribute, which is zero if the list is left out.
  [[nodiscard]] std::int64_t entry(std::string_view name, std::size_t index) const {
    const onnx::AttributeProto* list = find_attribute(node_, name);
    require(list == nullptr || std::cmp_less(index, list->ints_size()), name, " is too short");
    return list == nullptr ? 0 : list->ints(static_cast<int>(index));
  }

  template <class Function>
  ir::Slot apply(ir::Block& block, ir::Slot x, Function function) const {
    const ir::Apply action{[function](ir::Graph&, const std::vector<ir::Traced>& operands) {
      const ir::Value value = ir::tensor_in(operands.front());
      require(value.rank() > 0, "it cannot scan a scalar");
      return std::vector<ir::Traced>{function(value)};
    }};
    return block.append(action, {x}, 1, origin_).front();
  }

  ir::Slot move_axis(ir::Block& block, ir::Slot x, std::int64_t from, std::int64_t to) const {
    if (from == to) return x;
    return apply(block, x, [from, to](ir::Value value) { return ops::move_axis(value, from, to); });
  }

  ir::Slot flip(ir::Block& block, ir::Slot x) const {
    return apply(block, x, [](ir::Value value) { return ops::flip(value, 0); });
  }

  const onnx::NodeProto& node_;
  const std::string& origin_;
  const DialectPtr& dialect_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<std::string> captured_names(const onnx::NodeProto& node) {
  const auto operands = node.input_size() - std::ranges::count(node.input(), "");
  const std::vector<std::string> read = names_read(node);
  std::vector<std::string> names;
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : read | std::views::drop(operands)) {
    if (seen.insert(name).second) names.push_back(name);
  }
  return names;
}

Slots translate_control_flow(const onnx::NodeProto& node, const Slots& operands,
                             const Slots& captured, const std::string& origin,
                             const DialectPtr& dialect, ir::Block& block) {
  const ControlNode control(node, origin, dialect);
  if (node.op_type() == "If") return control.add_if(block, operands, captured);
  if (node.op_type() == "Loop") return control.add_loop(block, operands, captured);
  return version_for(node, dialect->opsets) < 9
             ? control.add_batched_scan(block, operands, captured)
             : control.add_scan(block, operands, captured, "scan_input_directions");
}

}  // namespace syclone::interchange
