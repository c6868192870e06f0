#include "onnx/translate/operators.hpp"

#include <onnx/defs/schema.h>

#include <algorithm>

#include "core/memory.hpp"
#include "ir/registry.hpp"
#include "onnx/translate/schema.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::interchange {
namespace {

using GivenAttributes = std::map<std::string, const onnx::AttributeProto*>;

/// Replaces references to a function's attributes, and drops those that the call leaves out.
void put_attributes(onnx::GraphProto& graph, const GivenAttributes& given) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    google::protobuf::RepeatedPtrField<onnx::AttributeProto> attributes;
    attributes.Swap(node.mutable_attribute());
    for (onnx::AttributeProto& attribute : attributes) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) put_attributes(*attribute.mutable_g(), given);
        *node.add_attribute() = std::move(attribute);
      } else if (const auto found = given.find(attribute.ref_attr_name()); found != given.end()) {
        (*node.add_attribute() = *found->second).set_name(attribute.name());
      }
    }
  }
}

/// A function as one call means it.
std::shared_ptr<const ir::Block> instantiate(const onnx::FunctionProto& function,
                                             const onnx::NodeProto& call, const Dialect& caller) {
  require(call.input_size() <= function.input_size(), "it has ", call.input_size(),
          " inputs: expected at most ", function.input_size());
  onnx::GraphProto graph;
  *graph.mutable_node() = function.node();
  for (int index = 0; index < std::min(function.output_size(), call.output_size()); ++index)
    graph.add_output()->set_name(call.output(index).empty() ? "" : function.output(index));
  GivenAttributes given;
  for (const auto& fallback : function.attribute_proto()) given[fallback.name()] = &fallback;
  for (const auto& attribute : call.attribute()) given[attribute.name()] = &attribute;
  put_attributes(graph, given);

  Translator translator(std::make_shared<const Dialect>(Dialect{
      caller.source, with_imports(caller.opsets, function.opset_import()), caller.mode, false}));
  for (const std::string& name : function.input()) translator.add_input(name);
  translator.add_contents(graph);
  return std::make_shared<const ir::Block>(std::move(translator).finish());
}

bool is_sparse(const ir::Traced& operand) {
  const auto* value = std::get_if<ir::Value>(&operand);
  return value != nullptr && ops::as_sparse(*value);
}

bool is_string(ir::Value value) { return value && value.dtype() == DType::string; }

ir::Attribute read_attribute(const onnx::AttributeProto& attribute, const Store& store) {
  using Proto = onnx::AttributeProto;
  switch (attribute.type()) {
    case Proto::INT: return attribute.i();
    case Proto::FLOAT: return attribute.f();
    case Proto::STRING: return attribute.s();
    case Proto::TENSOR: return read_tensor(attribute.t(), store);
    case Proto::SPARSE_TENSOR: return read_sparse_tensor(attribute.sparse_tensor(), store);
    case Proto::INTS: return ir::Integers(attribute.ints().begin(), attribute.ints().end());
    case Proto::FLOATS:
      return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
    case Proto::STRINGS:
      return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
    default: fail("its type, ", Proto::AttributeType_Name(attribute.type()), ", is not supported");
  }
}

/// One use of an operator that has a definition.
struct Application {
  std::vector<ir::Traced> operator()(ir::Graph& graph,
                                     const std::vector<ir::Traced>& operands) const {
    if (schema != nullptr) check_types(*schema, operands);
    ir::Call call{graph, opset, {}, attributes, outputs.size(), {}, &dialect->source.strings};
    for (const ir::Traced& operand : operands) {
      call.inputs.push_back(
          std::holds_alternative<std::monostate>(operand) ? ir::Value() : ir::tensor_in(operand));
    }
    const ir::Values values =
        ir::has_complex(call.inputs)                  ? ir::complex_definition(name)(call)
        : std::ranges::any_of(operands, is_sparse)    ? ops::find_sparse_definition(name)(call)
        : std::ranges::any_of(call.inputs, is_string) ? define_for_strings(call)
                                                      : define_in_mode(call);
    check_heeded(call);
    if (name == "SplitToSequence") return {values};
    std::vector<ir::Traced> results(outputs.size());
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      if (outputs[index].empty()) continue;
      require(index < values.size(), "its output '", outputs[index], "' is not supported");
      require(static_cast<bool>(values[index]), "its output ", index, " is not supported");
      results[index] = dialect->mode.widens_float16 ? widen_float16(values[index]) : values[index];
    }
    return results;
  }

  /// Without a schema, nothing else would notice an attribute that the definition does not know.
  void check_heeded(const ir::Call& call) const {
    if (schema != nullptr) return;
    for (const auto& [key, value] : attributes)
      require(call.heeded.contains(key), "the attribute '", key, "' is not supported");
  }

  /// The standard's operators only move and compare strings, which they do as well to their codes.
  ir::Values define_for_strings(ir::Call& call) const {
    if (name.starts_with("ai.onnx.ml.") || name.starts_with("Cast")) return define_in_mode(call);
    const bool interpolates = name == "Resize" || name == "Upsample" || name == "GridSample";
    require(
        schema != nullptr && !interpolates && call.get<std::string>("reduction", "none") == "none",
        "it cannot compute with strings");
    const auto type_of = [](const auto& formals, std::size_t index) -> const std::string& {
      return formals[std::min(index, formals.size() - 1)].GetTypeStr();
    };
    std::string text_type;
    for (std::size_t index = 0; index < call.inputs.size(); ++index) {
      if (!is_string(call[index])) continue;
      call.inputs[index] = ops::reinterpret(call[index], DType::int64);
      text_type = type_of(schema->inputs(), index);
    }
    ir::Values values = define_in_mode(call);
    for (std::size_t index = 0; index < values.size(); ++index) {
      if (name == "SplitToSequence" || type_of(schema->outputs(), index) == text_type)
        values[index] = ops::reinterpret(values[index], DType::string);
    }
    return values;
  }

  ir::Values define_in_mode(ir::Call& call) const {
    const Mode& mode = dialect->mode;
    const ir::Definition& definition = *ir::find_operator(name);
    if (name == "Dropout" && !mode.drops_out) call.inputs.resize(1);
    if (name == "Cast" && mode.widens_float16 &&
        call.get<std::int64_t>("to") == static_cast<int>(DType::float16))
      call.attributes["to"] = static_cast<std::int64_t>(DType::float32);
    if (name != "BatchNormalization") return definition(call);
    if (mode.batch_statistics)
      call.attributes["training_mode"] = std::int64_t{*mode.batch_statistics};
    ir::Values values = definition(call);
    const bool moves_on = values.size() > 1;
    for (const std::size_t input : {3, 4}) {
      if (!moves_on && mode.batch_statistics) values.push_back(call[input]);
      if (const auto* parameter = call[input].as<ir::Parameter>();
          parameter != nullptr && mode.visit_statistic)
        mode.visit_statistic(parameter->name, moves_on ? values[input - 2] : ir::Value());
    }
    return values;
  }

  std::string name;
  int opset;
  const onnx::OpSchema* schema;
  DialectPtr dialect;
  std::vector<std::string> outputs;
  ir::Attributes attributes{};
};

}  // namespace

ir::Value widen_float16(ir::Value value) {
  return value.dtype() == DType::float16 ? ops::as_float(value) : value;
}

ir::Apply translate_operator(const onnx::NodeProto& node, const onnx::OpSchema* schema,
                             const DialectPtr& dialect) {
  Application application{operator_of(node),
                          version_for(node, dialect->opsets),
                          schema,
                          dialect,
                          {node.output().begin(), node.output().end()}};
  // Split alone counts the outputs that have no name.
  std::vector<std::string>& outputs = application.outputs;
  while (outputs.size() > 1 && outputs.back().empty() && node.op_type() != "Split")
    outputs.pop_back();
  for (const auto& attribute : node.attribute()) {
    application.attributes[attribute.name()] =
        blaming(concat("attribute '", attribute.name(), "'"),
                [&] { return read_attribute(attribute, dialect->source.store); });
  }
  const ir::HostOperator* host = ir::find_host_operator(application.name);
  if (host == nullptr) return {std::move(application)};

  ir::Graph unused;
  const ir::Call call{unused, application.opset, {}, application.attributes, outputs.size()};
  ir::HostFunction on_host = host->prepare(call);
  application.check_heeded(call);
  if (host->is_needed == nullptr)
    return {nullptr, [](std::span<const DType>) { return true; }, std::move(on_host)};
  auto needs_host = std::bind_front(host->is_needed, application.attributes);
  return {std::move(application), std::move(needs_host), std::move(on_host)};
}

bool holds_codes(const ir::StoredTensor& tensor) {
  constexpr std::int64_t min_elements = 4096;
  return (tensor.dtype() == DType::int8 || tensor.dtype() == DType::uint8 ||
          bits_of(tensor.dtype()) < 8) &&
         tensor.shape().size() > 1 && element_count(tensor.shape()) >= min_elements;
}

ir::Apply translate_constant(const ir::StoredTensor& stored, const DialectPtr& dialect) {
  const bool is_weight = dialect->mode.stores_constants &&
                         (is_float(stored.dtype()) || holds_codes(stored)) &&
                         byte_count(stored.dtype(), stored.shape()) >= large_tensor_bytes;
  const ir::OpPtr leaf =
      is_weight ? ir::OpPtr(std::make_shared<ir::Parameter>(stored))
                : std::make_shared<ir::Constant>(dialect->source.strings.codes_of(owned(stored)));
  return {[leaf, widens = dialect->mode.widens_float16](ir::Graph& graph,
                                                        const std::vector<ir::Traced>&) {
    const ir::Value value = graph.add(leaf);
    return std::vector<ir::Traced>{widens ? widen_float16(value) : value};
  }};
}

ir::Invoke translate_call(const onnx::NodeProto& node, const onnx::OpSchema* schema,
                          const DialectPtr& dialect) {
  return {[node, schema, dialect](std::span<const ir::Traced> operands) {
    if (const auto* local = dialect->source.local_function(node))
      return instantiate(*local, node, *dialect);
    if (schema != nullptr) check_types(*schema, operands);
    require(std::ranges::none_of(operands, is_sparse),
            "it takes no sparse matrix: apply it to the values, or to the dense form");
    const auto function = standard_function(node, operands, dialect->opsets);
    if (!function) {
      fail("the operator ", operator_of(node),
           " is not supported with these inputs and attributes");
    }
    return instantiate(*function, node, *dialect);
  }};
}

}  // namespace syclone::interchange
