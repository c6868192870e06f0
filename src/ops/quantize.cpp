// Quantised operators, in terms of the float and integer ones.
#include <algorithm>

#include "ops/build.hpp"
#include "ops/codes.hpp"

namespace syclone::ops {
namespace {

/// Spreads a scale or zero point that is for the tensor, an axis or blocks along it over `x`.
Value spread(Value parameter, Value x, std::int64_t axis, std::int64_t block = 0) {
  if (block == 0)
    return product(parameter.shape()) == 1 ? as_scalar(parameter)
                                           : along(parameter, axis, x.rank());
  require(block > 0, "block_size is negative");
  return gather(parameter, iota(extent(x, axis)) / x.graph().integers({block}), axis);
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
  Value steps = cast(call[0], DType::float32);
  if (call[2]) steps = steps - spread_input(call, 2, DType::float32);
  const DType type = type_attribute(call, "output_dtype",
                                    is_float(call[1].dtype()) ? call[1].dtype() : DType::float32);
  return cast(steps * spread_input(call, 1, DType::float32), type);
}

/// The codes, their scale and their zero point.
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

Value centred(Value codes, Value zero_point, DType type) {
  return zero_point ? cast(codes, type) - cast(zero_point, type) : cast(codes, type);
}

/// A parameter of each row of a left factor, as a column.
Value per_row(Value parameter, Value a) {
  return parameter && parameter.rank() == 1 && a.rank() > 1 ? unsqueeze(parameter, {1}) : parameter;
}

/// Exact, as slices of k that are short enough go through the fast float kernels.
Value multiply_integers(Value a, Value a_zero, Value b, Value b_zero) {
  a_zero = per_row(a_zero, a);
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

Value convolve_integers(const Call& call, Value x, Value x_zero, Value w, Value w_zero,
                        DType type) {
  return invoke("Conv",
                {centred(x, x_zero ? as_scalar(x_zero) : x_zero, type),
                 centred(w, w_zero ? spread(w_zero, w, 0) : w_zero, type)},
                call.attributes);
}

Value define_conv_integer(const Call& call) {
  const ir::Dims& filter = call[1].shape();
  const bool is_short =
      !filter.empty() &&
      (ir::Dim(exact_terms) - product(std::span(filter).subspan(1))).is_nonnegative();
  return cast(convolve_integers(call, call[0], call[2], call[1], call[3],
                                is_short ? DType::float32 : DType::float64),
              DType::int32);
}

Value as_float(Value x) { return cast(x, DType::float32); }

Value define_qlinear_conv(const Call& call) {
  Value sums = as_float(cast(
      convolve_integers(call, call[0], call[2], call[3], call[5], DType::float32), DType::int32));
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

/// Splits each byte along the last axis into its fields of `bits` bits, the low ones first.
Value unpack(Value bytes, std::int64_t bits) {
  require(bytes.dtype() == DType::uint8 && (bits == 2 || bits == 4 || bits == 8),
          "expected uint8 with fields of 2, 4 or 8 bits");
  const Value shifts =
      cast(iota(bytes.graph().integers({8 / bits})) * static_cast<double>(bits), DType::uint8);
  const Value fields = apply(Fn::bit_and, {apply(Fn::shift_right, {unsqueeze(bytes, {-1}), shifts}),
                                           like(bytes, (1 << bits) - 1)});
  return merge(fields, bytes.rank() - 1, bytes.rank() + 1);
}

Value define_matmul_n_bits(const Call& call) {
  require(!call[4], "group indices are not supported");
  call.ignore("accuracy_level");
  const auto n = call.get<std::int64_t>("N");
  const auto block = call.get<std::int64_t>("block_size");
  const std::int64_t bits = call.integer("bits", 4);
  require(0 < block && block <= max_elements, "block_size is ", block,
          ": expected a positive number");
  const Value codes = reshape_to(unpack(call[1], bits), {n, -1, block});
  Value zero = call.graph.scalar(1 << (bits - 1), DType::float32);
  if (call[3]) {
    const Value rows = reshape_to(call[3], {n, -1});
    zero = unsqueeze(
        is_float(rows.dtype()) ? rows : narrow(unpack(rows, bits), 1, 0, extent(codes, 1)), {2});
  }
  const Value weights =
      merge(centred(codes, zero, DType::float32) * reshape_to(as_float(call[2]), {n, -1, 1}), 1, 3);
  const Value y = matmul(
      call[0],
      transpose(cast(narrow(weights, 1, 0, call.get<std::int64_t>("K")), call[0].dtype()), {1, 0}));
  return call[5] ? y + call[5] : y;
}

[[maybe_unused]] const bool registered = ir::register_operators({
    {"ConvInteger", define_conv_integer},
    {"DequantizeLinear", define_dequantize},
    {"DynamicQuantizeLinear", [](const Call& call) { return quantize_dynamically(call[0]); }},
    {"MatMulInteger",
     [](const Call& call) { return multiply_integers(call[0], call[2], call[1], call[3]); }},
    {"QLinearConv", define_qlinear_conv},
    {"QLinearMatMul", define_qlinear_matmul},
    {"QuantizeLinear", define_quantize},
    {"com.microsoft.DequantizeLinear", define_dequantize},
    {"com.microsoft.DynamicQuantizeMatMul", define_dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat",
     [](const Call& call) {
       return multiply_to_float(call[0], call[1], call[2], call[3], call[4], call[5], call[6]);
     }},
    {"com.microsoft.MatMulNBits", define_matmul_n_bits},
    {"com.microsoft.QuantizeLinear", define_quantize},
});

}  // namespace
}  // namespace syclone::ops
