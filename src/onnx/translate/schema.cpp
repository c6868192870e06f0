#include "onnx/translate/schema.hpp"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/error.hpp"
#include "ir/registry.hpp"
#include "onnx/translate/translator.hpp"

namespace syclone::interchange {
namespace {

void describe_tensor(ir::Value value, onnx::TypeProto& proto) {
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(value.dtype()));
  auto* shape = proto.mutable_tensor_type()->mutable_shape();
  for (const ir::Dim& extent : value.shape()) {
    auto* dim = shape->add_dim();
    if (extent.is_constant()) dim->set_dim_value(extent.value());
  }
}

onnx::TypeProto to_proto(const ir::Traced& input) {
  onnx::TypeProto proto;
  if (const auto* value = std::get_if<ir::Value>(&input)) {
    describe_tensor(*value, proto);
  } else if (const auto* items = std::get_if<std::vector<ir::Value>>(&input)) {
    auto* element = proto.mutable_sequence_type()->mutable_elem_type();
    if (!items->empty()) describe_tensor(items->front(), *element);
  }
  return proto;
}

std::string type_name(DType dtype) {
  std::string name = onnx::TensorProto::DataType_Name(static_cast<int>(dtype));
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return concat("tensor(", name, ")");
}

/// Calls into libonnx, which has exceptions of its own.
template <class Action>
decltype(auto) checked(const Action& action) {
  try {
    return action();
  } catch (const std::runtime_error& error) {
    fail(error.what());
  } catch (const std::logic_error& error) {
    fail(error.what());
  }
}

/// An operator without a schema may gain inputs from release to release, which must not be ignored.
void check_input_count(const onnx::NodeProto& node) {
  const int known = ir::max_inputs(operator_of(node)).value_or(node.input_size());
  for (int index = known; index < node.input_size(); ++index)
    require(node.input(index).empty(), "its input '", node.input(index), "' is not supported");
}

bool is_defined(const std::string& name, const onnx::OpSchema* schema) {
  return has_definition(name) || is_structural(name) ||
         (schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction()));
}

}  // namespace

bool has_definition(std::string_view name) {
  return ir::find_operator(name) != nullptr || ir::find_host_operator(name) != nullptr;
}

int newest_opset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

int version_for(const onnx::NodeProto& node, const Opsets& opsets) {
  const auto imported = opsets.find(domain_of(node));
  return imported == opsets.end() ? 0 : imported->second;
}

const onnx::OpSchema* find_schema(const onnx::NodeProto& node, const Opsets& opsets) {
  return onnx::OpSchemaRegistry::Schema(node.op_type(), version_for(node, opsets), domain_of(node));
}

std::string why_unsupported(const onnx::NodeProto& node, const Opsets& opsets) {
  const std::string name = operator_of(node);
  const int version = version_for(node, opsets);
  const onnx::OpSchema* schema = find_schema(node, opsets);
  if (domain_of(node).empty() &&
      schema != onnx::OpSchemaRegistry::Schema(name, std::max(version, oldest_opset), "")) {
    return concat("the operator ", name, " of opset ", version,
                  " is not supported: expected opset ", oldest_opset, " or later");
  }
  if (schema == nullptr &&
      onnx::OpSchemaRegistry::Schema(node.op_type(), domain_of(node)) != nullptr) {
    return concat("the operator ", name, " does not exist in opset ", version);
  }
  if (is_defined(name, schema)) return "";
  return schema == nullptr ? concat("unknown operator '", name, "'")
                           : concat("the operator ", name, " is not supported");
}

const onnx::OpSchema* check_node(const onnx::NodeProto& node, const Opsets& opsets) {
  const onnx::OpSchema* schema = find_schema(node, opsets);
  check_input_count(node);
  if (schema == nullptr) return nullptr;
  // Deprecated operators are still in use, and libonnx would refuse them outright.
  if (schema->Deprecated()) {
    const onnx::OpSchema* before =
        onnx::OpSchemaRegistry::Schema(node.op_type(), schema->SinceVersion() - 1, domain_of(node));
    schema = before != nullptr ? before
                               : onnx::OpSchemaRegistry::Schema(node.op_type(), domain_of(node));
  }
  checked([&] { schema->Verify(node); });
  return schema;
}

void check_types(const onnx::OpSchema& schema, std::span<const ir::Traced> inputs) {
  std::map<std::string, DType> bound;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const auto* value = std::get_if<ir::Value>(&inputs[index]);
    if (value == nullptr) continue;
    const auto& formal = schema.inputs()[std::min(index, schema.inputs().size() - 1)];
    // The standard only moves complex numbers. Here they may stand wherever their parts can.
    const DType dtype = real_type(value->dtype());
    const auto is_this_type = [wanted = type_name(dtype)](const std::string* name) {
      return *name == wanted;
    };
    if (std::ranges::none_of(formal.GetTypes(), is_this_type)) {
      std::set<std::string> allowed;
      for (const std::string* name : formal.GetTypes()) allowed.insert(*name);
      fail("its input ", formal.GetName(), " is ", dtype, ": expected one of ", allowed);
    }
    if (!formal.GetIsHomogeneous()) continue;
    const DType expected = bound.emplace(formal.GetTypeStr(), dtype).first->second;
    require(dtype == expected, "its input ", formal.GetName(), " is ", dtype, ": expected ",
            expected, ", like the others");
  }
}

std::optional<onnx::FunctionProto> standard_function(const onnx::NodeProto& node,
                                                     std::span<const ir::Traced> inputs,
                                                     const Opsets& opsets) {
  const onnx::OpSchema* schema = find_schema(node, opsets);
  if (schema == nullptr) return std::nullopt;
  onnx::NodeProto complete = node;
  for (const auto& [name, attribute] : schema->attributes()) {
    if (find_attribute(node, name) == nullptr && attribute.default_value.has_type())
      *complete.add_attribute() = attribute.default_value;
  }
  std::vector<onnx::TypeProto> types;
  for (const ir::Traced& input : inputs) {
    if (input.index() == 0) complete.set_input(static_cast<int>(types.size()), "");
    types.push_back(to_proto(input));
  }

  // A body may be written in a later opset than the operator's own.
  const bool is_fixed = !schema->HasContextDependentFunction();
  const std::vector<int> versions = is_fixed ? schema->function_opset_versions()
                                             : schema->context_dependent_function_opset_versions();
  if (versions.empty()) return std::nullopt;
  const int version = std::max(version_for(node, opsets), std::ranges::min(versions));
  onnx::FunctionProto body;
  if (const onnx::FunctionProto* fixed = is_fixed ? schema->GetFunction(version) : nullptr) {
    body = *fixed;
  } else if (const onnx::FunctionBodyBuildContextImpl context(complete, types);
             is_fixed || !checked([&] {
               return schema->BuildContextDependentFunction(context, body, version);
             })) {
    return std::nullopt;
  }
  *body.mutable_attribute_proto() = complete.attribute();
  return body;
}

}  // namespace syclone::interchange

std::vector<std::string> syclone::supported_operators() {
  const std::vector<std::string> own = ir::operator_names();
  std::set<std::string> names(own.begin(), own.end());
  std::erase_if(names, ir::is_unchecked);
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    const std::string name =
        schema.domain().empty() ? schema.Name() : concat(schema.domain(), ".", schema.Name());
    if (interchange::is_defined(name, &schema)) names.insert(name);
  }
  return {names.begin(), names.end()};
}
