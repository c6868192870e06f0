#include "ops/linalg/integer_product.hpp"

#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/quantized.hpp"

namespace syclone::ops {
namespace {

/// Follows views, and casts to float32, back to where the numbers come from.
Value source_of(Value value) {
  while (value.as<ViewOp>() != nullptr ||
         (is(value, Fn::identity) && value.dtype() == DType::float32))
    value = value.input(0);
  return value;
}

/// Whether all of `value` is known to be whole numbers in this range.
bool lies_in(Value value, double lowest, double highest) {
  const Value source = source_of(value);
  const auto* constant = source.as<ir::Constant>();
  if (constant == nullptr || is_coded(source.dtype())) return false;
  const Source numbers{constant->tensor.data(), source.dtype()};
  for (std::int64_t index = 0; index < constant->tensor.size(); ++index) {
    const auto number = numbers.load<double>(index);
    if (number != std::floor(number) || number < lowest || number > highest) return false;
  }
  return true;
}

bool is_well_formed(const QuantizedFactor& factor) {
  const DType type = factor.quantized.dtype();
  if (!is_byte_integer(type)) return false;
  const Value zero = factor.zero_point;
  const auto [lowest, highest] = integer_range(type);
  return !zero || (zero.rank() <= factor.quantized.rank() &&
                   (source_of(zero).dtype() == type || lies_in(zero, lowest, highest)));
}

}  // namespace

Value per_column(const Product& product, Value right, Value value) {
  if (value.rank() > right.rank()) return {};
  const std::int64_t axis = product.column_axis(right.rank());
  const Value raised = raise_rank(value, right.rank());
  for (std::int64_t other = 0; other < right.rank(); ++other) {
    if (raised.shape()[other] != 1 &&
        (other != axis || raised.shape()[axis] != right.shape()[axis]))
      return {};
  }
  return expand(flatten(raised), extent(right, axis));
}

std::optional<std::pair<EpilogueSpec, std::vector<Value>>> quantized_product(
    const Product& op, const QuantizedFactor& a, const QuantizedFactor& b) {
  const ir::Dims& right = b.quantized.shape();
  if (!is_well_formed(a) || !is_well_formed(b) || !all_constant(right) || product(right) == 0 ||
      !op.uses_gemm(right) || (a.zero_point && product(a.zero_point.shape()) != 1)) {
    return std::nullopt;
  }
  const Value b_zero =
      per_column(op, b.quantized, b.zero_point ? b.zero_point : like(b.quantized, 0));
  if (!b_zero) return std::nullopt;
  EpilogueSpec epilogue = op.epilogue;
  const Value a_zero =
      a.zero_point ? cast(as_scalar(a.zero_point), a.quantized.dtype()) : like(a.quantized, 0);
  const double least = integer_range(a.quantized.dtype()).first;
  const bool follows_relu = lies_in(a.zero_point ? a.zero_point : a_zero, least, least);
  epilogue.quantization = Quantization{
      .is_symmetric = b.quantized.dtype() == DType::int8 && lies_in(b_zero, 0, 0),
      .has_zero_point = a.zero_point && !lies_in(a.zero_point, 0, 0),
      .is_mild =
          follows_relu || (b.zero_point && product(b.zero_point.shape()) == 1) || b.has_one_scale};
  return std::pair(epilogue,
                   std::vector{a.quantized, b.quantized, a_zero, cast(b_zero, DType::int32)});
}

}  // namespace syclone::ops
