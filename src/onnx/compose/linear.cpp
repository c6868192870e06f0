#include "onnx/compose/linear.hpp"

#include <algorithm>
#include <array>

#include "core/dtype.hpp"
#include "onnx/compose/adapters.hpp"

namespace syclone::interchange {
namespace {

std::int64_t integer_of(const onnx::NodeProto& node, std::string_view name,
                        std::int64_t usual = 0) {
  const onnx::AttributeProto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->i() : usual;
}

bool keeps_scores(const std::string& op) {
  constexpr auto names =
      std::to_array<std::string_view>({"Softmax", "LogSoftmax", "Sigmoid", "Identity", "Cast",
                                       "Flatten", "Reshape", "Squeeze", "GlobalAveragePool"});
  return std::ranges::count(names, op) != 0;
}

}  // namespace

Layers::Layers(Edit& edit) : initializers_(edit.initializers) {
  for_each_graph(edit.graph(), [&](const onnx::GraphProto& graph) {
    for (const onnx::NodeProto& node : graph.node()) {
      if (!node.input().empty() && !node.output().empty()) makers_.emplace(node.output(0), &node);
    }
  });
}

std::optional<Linear> Layers::trace_weight(std::string value) const {
  constexpr int max_steps = 8;
  Linear linear;
  std::optional<DType> dtype;
  for (int step = 0; !initializers_.contains(value); ++step) {
    if (step == max_steps || !makers_.contains(value)) return std::nullopt;
    const onnx::NodeProto& node = *makers_.at(value);
    const std::string op = operator_of(node);
    if (op == "Transpose") {
      const onnx::AttributeProto* order = find_attribute(node, "perm");
      linear.is_transposed ^= order == nullptr || !std::ranges::is_sorted(order->ints());
    } else if (op == "Cast") {
      dtype = dtype.value_or(dtype_from_onnx(static_cast<int>(integer_of(node, "to"))));
    } else if (op == "DequantizeLinear" && node.input_size() > 1 &&
               initializers_.contains(node.input(1))) {
      dtype = dtype.value_or(initializers_.at(node.input(1)).dtype());
    } else if (op != "Identity") {
      return std::nullopt;
    }
    value = node.input(0);
  }
  linear.dtype = dtype.value_or(initializers_.at(value).dtype());
  linear.is_converted = dtype.has_value();
  linear.weight = std::move(value);
  return is_float(linear.dtype) ? std::optional(linear) : std::nullopt;
}

std::optional<Linear> Layers::as_linear(const onnx::NodeProto& node) const {
  const std::string op = operator_of(node);
  if (node.input_size() < 2 || node.output().empty()) return std::nullopt;
  if (op == "com.microsoft.MatMulNBits") {
    const auto scales = node.input_size() > 2 ? trace_weight(node.input(2)) : std::nullopt;
    if (!scales) return std::nullopt;
    return Linear{node.input(1),         scales->dtype, integer_of(node, "K"),
                  integer_of(node, "N"), true,          true};
  }
  if (op != "MatMul" && (op != "Gemm" || integer_of(node, "transA") != 0)) return std::nullopt;
  std::optional<Linear> linear = trace_weight(node.input(1));
  if (!linear) return std::nullopt;
  const Shape& shape = initializers_.at(linear->weight).shape();
  if (shape.size() != 2) return std::nullopt;
  linear->is_transposed ^= integer_of(node, "transB") != 0;
  linear->inputs = shape[linear->is_transposed ? 1 : 0];
  linear->outputs = shape[linear->is_transposed ? 0 : 1];
  if (const onnx::AttributeProto* alpha = find_attribute(node, "alpha"))
    linear->factor = alpha->f();
  return linear;
}

std::optional<std::pair<const onnx::NodeProto*, Linear>> Layers::last(std::string output) const {
  constexpr int max_steps = 16;
  for (int step = 0; step < max_steps && makers_.contains(output); ++step) {
    const onnx::NodeProto& node = *makers_.at(output);
    const std::string op = operator_of(node);
    if (const auto linear = as_linear(node)) return std::pair(&node, *linear);
    const auto weight = node.input_size() > 1 ? trace_weight(node.input(1)) : std::nullopt;
    if (op == "Conv" && weight && integer_of(node, "group", 1) == 1) {
      const Shape& shape = initializers_.at(weight->weight).shape();
      if (shape.size() < 3 || element_count(shape) != shape[0] * shape[1]) break;
      return std::pair(&node, Linear{weight->weight, weight->dtype, shape[1], shape[0]});
    }
    if (op == "Add" && node.input_size() == 2 && trace_weight(node.input(0))) {
      output = node.input(1);
    } else if (keeps_scores(op) || (op == "Add" && weight)) {
      output = node.input(0);
    } else {
      break;
    }
  }
  return std::nullopt;
}

std::optional<LastLayer> find_last_layer(const Source& source, const std::string& output) {
  Edit edit(source);
  const auto found = Layers(edit).last(output);
  if (!found) return std::nullopt;
  const auto& [node, linear] = *found;
  return LastLayer{node->input(0), linear.outputs, node->op_type() == "Conv"};
}

}  // namespace syclone::interchange
