#include "onnx/schema.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.hpp"

namespace syclone::interchange {
namespace {

onnx::TypeProto to_proto(ir::Value value) {
  onnx::TypeProto proto;
  if (!value) return proto;
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(value.dtype()));
  auto* shape = proto.mutable_tensor_type()->mutable_shape();
  for (const ir::Dim& extent : value.shape()) {
    auto* dim = shape->add_dim();
    if (extent.is_constant()) dim->set_dim_value(extent.value());
  }
  return proto;
}

std::string type_name(DType dtype) {
  if (dtype == DType::float32) return "tensor(float)";
  return dtype == DType::float64 ? "tensor(double)" : concat("tensor(", dtype, ")");
}

/// Calls into libonnx, which has exceptions of its own.
template <class Action>
decltype(auto) checked(const Action& action) {
  try {
    return action();
  } catch (const std::runtime_error& error) {
    fail(error.what());
  }
}

void check_types(const onnx::OpSchema& schema, std::span<const ir::Value> inputs) {
  std::map<std::string, DType> bound;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index]) continue;
    const auto& formal = schema.inputs()[std::min(index, schema.inputs().size() - 1)];
    const DType dtype = inputs[index].dtype();
    const auto is_this_type = [&](const std::string* name) { return *name == type_name(dtype); };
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

}  // namespace

void check_node(const onnx::OpSchema& schema, const onnx::NodeProto& node,
                std::span<const ir::Value> inputs) {
  checked([&] { schema.Verify(node); });
  check_types(schema, inputs);
}

std::optional<onnx::FunctionProto> standard_body(const onnx::OpSchema& schema,
                                                 const onnx::NodeProto& node,
                                                 std::span<const ir::Value> inputs, int opset) {
  onnx::NodeProto complete = node;
  for (const auto& [name, attribute] : schema.attributes()) {
    const bool given = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name) !=
                       node.attribute().end();
    if (!given && attribute.default_value.has_type())
      *complete.add_attribute() = attribute.default_value;
  }

  onnx::FunctionProto body;
  if (schema.HasContextDependentFunction()) {
    std::vector<onnx::TypeProto> types;
    for (const ir::Value& input : inputs) types.push_back(to_proto(input));
    const onnx::FunctionBodyBuildContextImpl context(complete, types);
    if (!checked([&] { return schema.BuildContextDependentFunction(context, body, opset); }))
      return std::nullopt;
  } else if (const onnx::FunctionProto* fixed =
                 schema.HasFunction() ? schema.GetFunction(opset) : nullptr) {
    body = *fixed;
  } else {
    return std::nullopt;
  }
  *body.mutable_attribute_proto() = complete.attribute();
  return body;
}

}  // namespace syclone::interchange
