// Quantised operators, in terms of the float and integer ones.
#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/linalg/dequantize_blocks.hpp"
#include "ops/linalg/integer_product.hpp"
#include "ops/linalg/matmul.hpp"

namespace syclone::ops {
namespace {

/// Spreads a scale or zero point that is for the tensor, an axis or blocks along it over `x`.
Value spread(Value parameter, Value x, std::int64_t axis, std::int64_t block = 0) {
  if (block == 0)
    return product(parameter.shape()) == 1 ? as_scalar(parameter)
                                           : along(parameter, axis, x.rank());
  require(block > 0, "block_size is negative");
  return spread_blocks(parameter, x, axis, block);
}

Value spread_input(const Call& call, std::size_t index, DType type) {
  return spread(cast(call[index], type), call[0], call.integer("axis", 1),
                call.integer("block_size", 0));
}

/// Rounds steps of the scale to `type`. `zero` may be null.
Value round_to(Value steps, Value zero, DType type, bool saturates = true) {
  require(!is_float(type) && size_of(type) <= 2, "cannot quantise to ", type);
  steps = cast(steps, DType::float32);
  if (!holds_integers(type)) return encode(zero ? steps + zero : steps, type, {saturates});
  const auto [lowest, highest] = integer_range(type);
  const Value rounded = apply(Fn::round, {steps});
  return cast(clamp(zero ? rounded + zero : rounded, like(steps, lowest), like(steps, highest)),
              type);
}

Value define_quantize(const Call& call) {
  const DType division = type_attribute(
      call, "precision", is_float(call[1].dtype()) ? call[1].dtype() : DType::float32);
  const Value steps = cast(call[0], division) / spread_input(call, 1, division);
  const DType type = call[2] ? call[2].dtype() : type_attribute(call, "output_dtype", DType::uint8);
  return round_to(steps, call[2] ? spread_input(call, 2, DType::float32) : Value(), type,
                  call.flag("saturate", true));
}

Value define_dequantize(const Call& call) {
  const DType type = type_attribute(call, "output_dtype",
                                    is_float(call[1].dtype()) ? call[1].dtype() : DType::float32);
  if (const std::int64_t block = call.integer("block_size", 0); block != 0) {
    Values operands{call[0], call[1]};
    if (call[2]) operands.push_back(call[2]);
    const std::int64_t axis = normalize_axis(call.integer("axis", 1), call[0].rank());
    if (type == call[1].dtype() && DequantizeBlocks::accepts(operands, axis, block))
      return ir::make<DequantizeBlocks>(operands, axis, to_int32(block));
  }
  Value steps = cast(call[0], DType::float32);
  if (call[2]) steps = steps - spread_input(call, 2, DType::float32);
  return cast(steps * spread_input(call, 1, DType::float32), type);
}

/// The quantised values, their scale and their zero point.
std::vector<Value> quantize_dynamically(Value x) {
  const Value zero = like(x, 0);
  const Value lowest = minimum(as_scalar(reduce(Fn::minimum, flatten(x), {0})), zero);
  const Value range = maximum(as_scalar(reduce(Fn::maximum, flatten(x), {0})), zero) - lowest;
  const Value scale = select(equal(range, zero), like(x, 1), range / like(x, 255));
  const Value zero_point = round_to((zero - lowest) / scale, {}, DType::uint8);
  return {round_to(x / scale, cast(zero_point, DType::float32), DType::uint8), scale, zero_point};
}

/// Sums of these in float32 are exact below 2^24, and so over this many terms.
constexpr std::int64_t exact_terms = 256;

Value centred(Value quantized, Value zero_point, DType type) {
  return zero_point ? cast(quantized, type) - cast(zero_point, type) : cast(quantized, type);
}

/// A parameter of each row of a left factor, as a column.
Value per_row(Value parameter, Value a) {
  return parameter && parameter.rank() == 1 && a.rank() > 1 ? unsqueeze(parameter, {1}) : parameter;
}

/// Exact, as slices of k that are short enough go through the fast float kernels.
Value multiply_in_slices(Value a, Value a_zero, Value b, Value b_zero) {
  if (a.rank() < 2 || b.rank() < 2 || !a.shape().back().is_constant() ||
      a.shape().back().value() > 256 * exact_terms) {
    return matmul(centred(a, a_zero, DType::int32), centred(b, b_zero, DType::int32));
  }
  const Value left = centred(a, a_zero, DType::float32);
  const Value right = centred(b, b_zero, DType::float32);
  require(!differ(a.shape().back(), b.shape().end()[-2]), "cannot multiply ", a.shape(), " by ",
          b.shape());
  Value total;
  for (std::int64_t k = 0; k < a.shape().back().value() || !total; k += exact_terms) {
    const Value part =
        cast(matmul(narrow(left, -1, k, k + exact_terms), narrow(right, -2, k, k + exact_terms)),
             DType::int32);
    total = total ? total + part : part;
  }
  return total;
}

using Multiply = std::function<Value(Value a, Value a_zero, Value b, Value b_zero)>;

/// `product` on the integer kernels where there are any, and else `multiply`.
Value multiply_exactly(const Product& product, const QuantizedFactor& a, const QuantizedFactor& b,
                       const Multiply& multiply) {
  const auto coded = std::min(a.quantized.rank(), b.quantized.rank()) < 2
                         ? std::nullopt
                         : quantized_product(product, a, b);
  if (!coded) return multiply(a.quantized, a.zero_point, b.quantized, b.zero_point);
  return ir::make<IntegerProduct>(
      coded->second, product.with(coded->first),
      [multiply, axis = product.column_axis(b.quantized.rank())](std::span<const Value> parts) {
        return multiply(parts[0], parts[2], parts[1], along(parts[3], axis, parts[1].rank()));
      });
}

Value multiply_integers(Value a, Value a_zero, Value b, Value b_zero) {
  return multiply_exactly(MatMul(EpilogueSpec{}), {a, per_row(a_zero, a)}, {b, b_zero},
                          multiply_in_slices);
}

Value convolve_integers(const Call& call, Value x, Value x_zero, Value w, Value w_zero,
                        bool must_be_exact) {
  const Value conv = invoke("Conv", {as_float(x), as_float(w)}, call.attributes).input(0);
  const bool is_short =
      (ir::Dim(exact_terms) - product(std::span(w.shape()).subspan(1))).is_nonnegative();
  const DType type = must_be_exact && !is_short ? DType::float64 : DType::float32;
  const auto convolve = [type, op = conv.node().op](Value a, Value a_zero, Value b, Value b_zero) {
    return cast(a.graph().add(op, {centred(a, a_zero, type), centred(b, b_zero, type)}),
                DType::int32);
  };
  return move_axis(
      multiply_exactly(*conv.as<Product>(),
                       {move_axis(x, 1, -1), x_zero ? as_scalar(x_zero) : x_zero},
                       {move_axis(w, 1, -1), w_zero ? spread(w_zero, w, 0) : w_zero}, convolve),
      -1, 1);
}

Value define_conv_integer(const Call& call) {
  return convolve_integers(call, call[0], call[2], call[1], call[3], true);
}

Value define_qlinear_conv(const Call& call) {
  Value sums = as_float(convolve_integers(call, call[0], call[2], call[3], call[5], false));
  if (call[8]) sums = sums + along(as_float(call[8]), 1, sums.rank());
  const Value factor = as_scalar(call[1]) * spread(call[4], sums, 1) / as_scalar(call[6]);
  return round_to(sums * factor, as_float(as_scalar(call[7])), call[7].dtype());
}

Value define_qlinear_matmul(const Call& call) {
  const Value sums = holds_integers(call[0].dtype()) && holds_integers(call[3].dtype())
                         ? as_float(multiply_integers(call[0], call[2], call[3], call[5]))
                         : matmul(centred(call[0], per_row(call[2], call[0]), DType::float32),
                                  centred(call[3], call[5], DType::float32));
  const Value factor =
      as_float(per_row(call[1], call[0])) * as_float(call[4]) / as_float(per_row(call[6], sums));
  return round_to(sums * factor, as_float(per_row(call[7], sums)), call[7].dtype());
}

Value multiply_to_float(Value a, Value b, Value a_scale, Value b_scale, Value a_zero, Value b_zero,
                        Value bias) {
  const Value y = cast(
      as_float(multiply_integers(a, a_zero, b, b_zero)) * (as_float(a_scale) * as_float(b_scale)),
      a_scale.dtype());
  return bias ? y + bias : y;
}

Value define_dynamic_quantize_matmul(const Call& call) {
  const std::vector<Value> a = quantize_dynamically(call[0]);
  return multiply_to_float(a[0], call[1], a[1], call[2], a[2], call[3], call[4]);
}

/// The input at `first`, with the scale and the optional zero point that follow it.
Value dequantized(const Call& call, std::size_t first, std::int64_t axis = 0) {
  const Value zero_point = call[first + 2];
  return centred(call[first], zero_point ? spread(zero_point, call[first], axis) : zero_point,
                 DType::float32) *
         spread(call[first + 1], call[first], axis);
}

/// With the scale at `first` and the optional zero point after it, to the first input's type.
Value requantized(const Call& call, Value y, std::size_t first) {
  const Value zero_point = call[first + 1];
  return round_to(y / as_scalar(call[first]),
                  zero_point ? as_float(as_scalar(zero_point)) : zero_point, call[0].dtype());
}

auto quantized_binary(Fn fn) {
  return [fn](const Call& call) {
    return requantized(call, apply(fn, {dequantized(call, 0), dequantized(call, 3)}), 6);
  };
}

Value define_qlinear_global_average_pool(const Call& call) {
  Axes axes = spatial_axes(call[0]);
  if (call.flag("channels_last")) std::ranges::for_each(axes, [](std::int64_t& axis) { --axis; });
  return requantized(call, mean(dequantized(call, 0), axes), 3);
}

Value define_qgemm(const Call& call) {
  require(bool(call[7]) == bool(call[8]), "y_scale and y_zero_point must be given together");
  const bool flips_b = call.flag("transB");
  Value y = invoke("Gemm", {dequantized(call, 0), dequantized(call, 3, flips_b ? 0 : 1)},
                   {{"transA", call.integer("transA", 0)}, {"transB", call.integer("transB", 0)}});
  if (call[6]) y = y + as_float(call[6]) * (as_scalar(call[1]) * call[4]);
  if (const float alpha = call.get("alpha", 1.0F); alpha != 1) y = y * alpha;
  return call[7] ? requantized(call, y, 7) : y;
}

[[maybe_unused]] const bool has_quantize_operators = ir::register_operators({
    {"ConvInteger", define_conv_integer},
    {"DequantizeLinear", define_dequantize},
    {"DynamicQuantizeLinear", [](const Call& call) { return quantize_dynamically(call[0]); }},
    {"MatMulInteger",
     [](const Call& call) { return multiply_integers(call[0], call[2], call[1], call[3]); }},
    {"QLinearConv", define_qlinear_conv},
    {"QLinearMatMul", define_qlinear_matmul},
    {"QuantizeLinear", define_quantize},
    {"com.microsoft.DequantizeLinear", define_dequantize, MaxInputs{3}},
    {"com.microsoft.DynamicQuantizeMatMul", define_dynamic_quantize_matmul, MaxInputs{5}},
    {"com.microsoft.MatMulIntegerToFloat",
     [](const Call& call) {
       return multiply_to_float(call[0], call[1], call[2], call[3], call[4], call[5], call[6]);
     },
     MaxInputs{7}},
    {"com.microsoft.QGemm", define_qgemm, MaxInputs{9}},
    {"com.microsoft.QLinearAdd", quantized_binary(Fn::add), MaxInputs{8}},
    {"com.microsoft.QLinearGlobalAveragePool", define_qlinear_global_average_pool, MaxInputs{5}},
    {"com.microsoft.QLinearMul", quantized_binary(Fn::mul), MaxInputs{8}},
    {"com.microsoft.QuantizeLinear", define_quantize, MaxInputs{3}},
});

}  // namespace
}  // namespace syclone::ops
