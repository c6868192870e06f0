// What the transformer optimiser makes of a model with symmetric int8 values in the QDQ format.
#include <cmath>

#include "onnx/operators/microsoft/qlinear.hpp"
#include "ops/attention/dot_product.hpp"

namespace syclone::ops {
namespace {

/// cuBLASLt's numbers for its layouts. The others are tiled, and the optimiser writes none of them.
constexpr std::int64_t by_columns = 0;
constexpr std::int64_t by_rows = 1;

void expect_orders(const Call& call, std::initializer_list<const char*> names, std::int64_t order) {
  for (const char* name : names)
    require(call.integer(name, order) == order, name, " is not supported: expected ", order);
}

Value to_int8(Value x, Value scale) { return quantize_whole(x, DType::int8, scale); }

/// The weight has its usual shape, but its elements lie column by column.
Value multiply_ordered(Value x, Value x_scale, Value weight, Value weight_scale, Value bias) {
  require(weight.rank() == 2, "a weight has the shape ", weight.shape(), ": expected a matrix");
  const Value columns = reshape_to(weight, {extent(weight, 1), extent(weight, 0)});
  return invoke("com.microsoft.MatMulIntegerToFloat",
                {x, swap_last(columns), x_scale, weight_scale, {}, {}, bias});
}

Value define_qordered_matmul(const Call& call) {
  expect_orders(call, {"order_A", "order_Y"}, by_rows);
  expect_orders(call, {"order_B"}, by_columns);
  const Value y = multiply_ordered(call[0], call[1], call[2], call[3], call[5]);
  return to_int8(call[6] ? y + dequantize_whole(call[6], call[7]) : y, call[4]);
}

Value define_qordered_gelu(const Call& call) {
  expect_orders(call, {"order_X", "order_Y"}, by_rows);
  return to_int8(invoke("Gelu", {dequantize_whole(call[0], call[1])}), call[2]);
}

Value define_qordered_layer_norm(const Call& call) {
  expect_orders(call, {"order_X", "order_Y"}, by_rows);
  const Values inputs{dequantize_whole(call[0], call[1]), as_float(call[2]),
                      call[3] ? as_float(call[3]) : Value()};
  return to_int8(delegate(call, "LayerNormalization", inputs).front(), call[4]);
}

/// It rounds after each step, so no fused kernel can serve it.
Value define_qordered_attention(const Call& call) {
  expect_orders(call, {"order_input", "order_output"}, by_rows);
  expect_orders(call, {"order_weight"}, by_columns);
  call.ignore("qkv_hidden_sizes");
  require(!call.flag("unidirectional"), "the attribute 'unidirectional' is not supported");
  const auto rounded = [](Value x, Value scale) {
    return dequantize_whole(to_int8(x, scale), scale);
  };
  const auto part = [&](std::size_t index) {
    const Value y =
        multiply_ordered(call[0], call[1], call[5 + index], call[8 + index], call[11 + index]);
    return split_heads(rounded(y, call[2 + index]), head_count(call, "num_heads"));
  };
  const Value query = part(0);
  const auto size = static_cast<double>(query.shape().back().value());
  Value scores = rounded(matmul(query, swap_last(part(1))), call[14]) / std::sqrt(size);
  if (const Value mask = call[17]) {
    require(mask.rank() == 1 || mask.rank() == 2, "a mask of the shape ", mask.shape(),
            " is not supported");
    const Value is_kept =
        mask.rank() == 2 ? less(like(mask, 0), unsqueeze(mask, {1, 2}))
                         : less(iota(extent(scores, 3)), along(cast(mask, DType::int64), 0, 4));
    scores = select(is_kept, scores, scores - 10000);
  }
  const Value weights = rounded(invoke("Softmax", {scores}), call[15]);
  return to_int8(join_heads(matmul(weights, part(2))), call[16]);
}

[[maybe_unused]] const bool has_qordered_operators = ir::register_operators({
    {"com.microsoft.QOrderedAttention", define_qordered_attention, MaxInputs{18}},
    {"com.microsoft.QOrderedGelu", define_qordered_gelu, MaxInputs{3}},
    {"com.microsoft.QOrderedLayerNormalization", define_qordered_layer_norm, MaxInputs{5}},
    {"com.microsoft.QOrderedMatMul", define_qordered_matmul, MaxInputs{8}},
});

}  // namespace
}  // namespace syclone::ops
