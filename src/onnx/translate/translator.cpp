#include "onnx/translate/translator.hpp"

#include <map>
#include <optional>

#include "onnx/io/external.hpp"
#include "onnx/translate/control_flow.hpp"
#include "onnx/translate/operators.hpp"
#include "onnx/translate/schema.hpp"

namespace syclone::interchange {
namespace {

using ContainerKind = ir::Container::Kind;

std::optional<ContainerKind> container_kind(std::string_view name) {
  static const std::map<std::string_view, ContainerKind> kinds{
      {"ConcatFromSequence", ContainerKind::join},
      {"OptionalGetElement", ContainerKind::get_element},
      {"OptionalHasElement", ContainerKind::has_element},
      {"SequenceAt", ContainerKind::at},
      {"SequenceConstruct", ContainerKind::construct},
      {"SequenceEmpty", ContainerKind::construct},
      {"SequenceErase", ContainerKind::erase},
      {"SequenceInsert", ContainerKind::insert},
      {"SequenceLength", ContainerKind::length}};
  const auto found = kinds.find(name);
  return found == kinds.end() ? std::nullopt : std::optional(found->second);
}

ir::Container translate_container(const onnx::NodeProto& node, ContainerKind kind) {
  if (kind != ContainerKind::join) return {kind};
  const onnx::AttributeProto* new_axis = find_attribute(node, "new_axis");
  return {new_axis != nullptr && new_axis->i() != 0 ? ContainerKind::stack : kind,
          find_attribute(node, "axis")->i()};
}

/// These only give their operand another name, as an optional is its content.
bool is_alias(std::string_view name) { return name == "Identity" || name == "Optional"; }

bool holds_graphs(std::string_view name) {
  return name == "If" || name == "Loop" || name == "Scan";
}

}  // namespace

bool is_structural(const std::string& name) {
  return is_alias(name) || holds_graphs(name) || container_kind(name);
}

void Translator::define(const std::string& name, ir::Slot slot) {
  require(name.empty() || own_.emplace(name, slot).second, "'", name, "' is defined twice");
}

ir::Slot Translator::find(const std::string& name) const {
  if (name.empty()) return ir::omitted;
  for (const auto* slots : {&own_, &captured_}) {
    if (const auto found = slots->find(name); found != slots->end()) return found->second;
  }
  fail("'", name, "' is not an input, an initializer or a node's output");
}

void Translator::add_input(const std::string& name) {
  define(name, block_.inputs.emplace_back(block_.new_slot()));
}

void Translator::capture(const std::string& name) {
  captured_[name] = block_.inputs.emplace_back(block_.new_slot());
}

void Translator::add_node(const onnx::NodeProto& node) {
  const std::string origin = dialect_->names_nodes ? origin_of(node) : "";
  blaming(origin, [&] {
    Slots operands;
    for (const std::string& name : node.input()) operands.push_back(find(name));
    const Slots results = translate(node, operands, origin);
    for (std::size_t index = 0; const std::string& name : node.output()) {
      require(name.empty() || index < results.size(), "its output '", name, "' is not supported");
      if (!name.empty()) define(name, results[index]);
      ++index;
    }
  });
}

Slots Translator::translate(const onnx::NodeProto& node, const Slots& operands,
                            const std::string& origin) {
  int results = node.output_size();
  while (results > 0 && node.output(results - 1).empty()) --results;
  if (dialect_->source.local_function(node) != nullptr)
    return block_.append(translate_call(node, nullptr, dialect_), operands, results, origin);

  const onnx::OpSchema* schema = check_node(node, dialect_->opsets);
  const std::string name = operator_of(node);
  if (is_alias(name)) return {operands.empty() ? ir::omitted : operands.front()};
  if (const auto kind = container_kind(name))
    return block_.append(translate_container(node, *kind), operands, 1, origin);
  if (holds_graphs(name)) {
    Slots captured;
    for (const std::string& outer : captured_names(node)) captured.push_back(find(outer));
    return translate_control_flow(node, operands, captured, origin, dialect_, block_);
  }
  if (const onnx::AttributeProto* value =
          name == "Constant" ? find_attribute(node, "value") : nullptr;
      value != nullptr && is_external(value->t()))
    return block_.append(
        translate_constant(read_stored(value->t(), dialect_->source.store), dialect_), {}, 1,
        origin);
  if (has_definition(name))
    return block_.append(translate_operator(node, schema, dialect_), operands, results, origin);
  return block_.append(translate_call(node, schema, dialect_), operands, results, origin);
}

void Translator::add_contents(const onnx::GraphProto& graph) {
  for (const auto& [name, tensor] : read_initializers(graph, dialect_->source.store)) {
    const std::string origin = dialect_->names_nodes ? concat("initializer '", name, "'") : "";
    define(name, block_.append(translate_constant(tensor, dialect_), {}, 1, origin).front());
  }
  for (const onnx::NodeProto& node : graph.node()) add_node(node);
  for (const auto& output : graph.output()) add_output(output.name());
}

}  // namespace syclone::interchange
