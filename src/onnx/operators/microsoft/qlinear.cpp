// What ONNX Runtime's quantiser writes in the place of an operator: that one, between a
// dequantisation and a quantisation.
#include "onnx/operators/microsoft/qlinear.hpp"

namespace syclone::ops {
namespace {

/// The input at `first`, with the scale and the zero point that follow it.
Value real_input(const Call& call, std::size_t first) {
  return dequantize_whole(call[first], call[first + 1], call[first + 2]);
}

/// For the operators with one input.
Value quantized_result(const Call& call, Value y) {
  return quantize_whole(y, call[0].dtype(), call[3], call[4]);
}

auto around(const char* name) {
  return [name](const Call& call) {
    return quantized_result(call, delegate(call, name, {real_input(call, 0)}).front());
  };
}

Value define_qlinear_average_pool(const Call& call) {
  const bool is_last = call.flag("channels_last");
  const Value x = real_input(call, 0);
  const Value y = delegate(call, "AveragePool", {is_last ? move_axis(x, -1, 1) : x}).front();
  return quantized_result(call, is_last ? move_axis(y, 1, -1) : y);
}

Value define_qlinear_softmax(const Call& call) {
  const Value x = real_input(call, 0);
  const bool flattens = call.get<std::int64_t>("opset") < 13;
  const std::int64_t axis = normalize_axis(call.integer("axis", -1), x.rank());
  const Value y = invoke("Softmax", {flattens ? merge(x, axis, x.rank()) : x}, {{"axis", axis}});
  return quantized_result(call, flattens ? reshape_like(y, x) : y);
}

Value define_qlinear_concat(const Call& call) {
  require(call.inputs.size() >= 5 && call.inputs.size() % 3 == 2, "it has ", call.inputs.size(),
          " inputs: expected two, and then three for each part");
  Values parts;
  for (std::size_t first = 2; first < call.inputs.size(); first += 3)
    parts.push_back(quantize_whole(real_input(call, first), call[2].dtype(), call[0], call[1]));
  return join(parts, call.get<std::int64_t>("axis"));
}

Value define_qlinear_where(const Call& call) {
  return quantize_whole(select(call[0], real_input(call, 1), real_input(call, 4)), call[1].dtype(),
                        call[7], call[8]);
}

Values define_qembed_layer_norm(const Call& call) {
  // Only the rows that are used are dequantised.
  const auto real = [&](std::size_t table, Value rows = {}) {
    return dequantize_whole(rows ? gather(call[table], rows, 0) : call[table], call[table + 6],
                            call[table + 11]);
  };
  const Value tokens = input_of_rank(call, 0, 2);
  Value total = real(2, tokens) + real(3, positions_along(tokens, 1));
  if (call[1]) total = total + real(4, call[1]);
  const Value lengths = call[7] ? sum(cast(equal(call[7], like(call[7], 1)), DType::int32), {1})
                                : filled(call.graph, 0, DType::int32, {extent(tokens, 0)});
  return {invoke("LayerNormalization", {total, real(5), real(6)},
                 {{"epsilon", call.get("epsilon", 1e-12F)}}),
          lengths};
}

Values define_qattention(const Call& call) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"})
    require(!call.flag(name), "the attribute '", name, "' is not supported");
  const Value projected = invoke("com.microsoft.MatMulIntegerToFloat",
                                 {call[0], call[1], call[3], call[4], call[6], call[7], call[2]});
  const Value size = extent(projected, -1) / 3;
  const auto part = [&](int index) {
    return narrow(projected, -1, size * index, size * (index + 1));
  };
  const auto past = [&](int index) {
    return call[8] ? pick(input_of_rank(call, 8, 5), 0, index) : Value();
  };
  const Values results = delegate(call, "com.microsoft.MultiHeadAttention",
                                  {part(0), part(1), part(2), {}, call[5], {}, past(0), past(1)});
  return {results[0], stack({results[1], results[2]}, 0)};
}

/// The weights are dequantised once, and the activations stay in floats.
Values define_dynamic_quantize_lstm(const Call& call) {
  const auto weights = [&](std::size_t index, std::size_t scale) {
    const Value codes = as_float(swap_last(input_of_rank(call, index, 3)));
    const auto spread = [](Value x) {
      return unsqueeze(as_float(x), x.rank() == 1 ? Axes{1, 2} : Axes{2});
    };
    return (codes - spread(call[scale + 1])) * spread(call[scale]);
  };
  return delegate(
      call, "LSTM",
      {call[0], weights(1, 8), weights(2, 10), call[3], call[4], call[5], call[6], call[7]});
}

[[maybe_unused]] const bool has_qlinear_operators = ir::register_operators({
    {"com.microsoft.DynamicQuantizeLSTM", define_dynamic_quantize_lstm, MaxInputs{12}},
    {"com.microsoft.QAttention", define_qattention, MaxInputs{9}},
    {"com.microsoft.QEmbedLayerNormalization", define_qembed_layer_norm, MaxInputs{18}},
    {"com.microsoft.QLinearAveragePool", define_qlinear_average_pool, MaxInputs{5}},
    {"com.microsoft.QLinearConcat", define_qlinear_concat},
    {"com.microsoft.QLinearLeakyRelu", around("LeakyRelu"), MaxInputs{5}},
    {"com.microsoft.QLinearSigmoid", around("Sigmoid"), MaxInputs{5}},
    {"com.microsoft.QLinearSoftmax", define_qlinear_softmax, MaxInputs{5}},
    {"com.microsoft.QLinearWhere", define_qlinear_where, MaxInputs{9}},
});

}  // namespace
}  // namespace syclone::ops
