#include "ops/linalg/dequantize_blocks.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/quantized.hpp"

namespace syclone::ops {
namespace {

/// The inverse of `split_bytes`, for a matrix.
Value join_fields(Value fields, std::int64_t bits) {
  const Value groups = split_axis(fields, 1, {-1, 8 / bits});
  Value bytes = pick(groups, 2, 0);
  for (std::int64_t field = 1; field < 8 / bits; ++field) {
    const Value shift = like(bytes, static_cast<double>(field * bits));
    bytes = apply(Fn::bit_or, {bytes, apply(Fn::shift_left, {pick(groups, 2, field), shift})});
  }
  return bytes;
}

}  // namespace

Value spread_blocks(Value entries, Value x, std::int64_t axis, std::int64_t block) {
  return gather(entries, iota(extent(x, axis)) / x.graph().integers({block}), axis);
}

bool DequantizeBlocks::accepts(std::span<const Value> operands, std::int64_t axis,
                               std::int64_t block) {
  const Value x = operands[0];
  const auto is_fixed = [](Value part) { return part.node().is_fixed(); };
  if (x.rank() != 2 || !holds_integers(x.dtype()) || size_of(x.dtype()) != 1 ||
      !all_constant(x.shape()) || product(x.shape()) == 0 || block <= 0 || block > max_elements ||
      block % QuantizedWeights::run != 0 || !computes_in_float(operands[1].dtype()) ||
      !std::ranges::all_of(operands, is_fixed))
    return false;
  ir::Dims blocks = x.shape();
  // Padding a block that is longer than its axis would waste memory.
  if (blocks.at(axis).value() < block) return false;
  blocks[axis] = ceil_div(blocks[axis], block);
  return operands[1].shape() == blocks &&
         (operands.size() == 2 ||
          (operands[2].shape() == blocks && operands[2].dtype() == x.dtype()));
}

Value DequantizeBlocks::expand(std::span<const Value> operands) const {
  const auto spread = [&](std::size_t index) {
    return spread_blocks(cast(operands[index], DType::float32), operands[0], axis, block);
  };
  const Value levels = cast(operands[0], DType::float32);
  return cast((operands.size() > 2 ? levels - spread(2) : levels) * spread(1), operands[1].dtype());
}

std::pair<BlockFormat, Values> DequantizeBlocks::packed(std::span<const Value> operands) const {
  const auto along_rows = [&](Value x) { return axis == 0 ? swap_last(x) : x; };
  const DType type = operands[0].dtype();
  const std::int32_t bits = bits_of(type);
  // Flipping the sign bit adds this to a signed integer, and so makes it an unsigned one.
  const double offset = -integer_range(type).first;
  const Value bytes = along_rows(reinterpret(operands[0], DType::uint8));
  const Value fields = apply(Fn::bit_and, {apply(Fn::bit_xor, {bytes, like(bytes, offset)}),
                                           like(bytes, (1 << bits) - 1)});
  const std::int64_t depth = fields.shape()[1].value();
  const Value scales = along_rows(operands[1]);
  Values parts{join_fields(pad_axis(fields, 1, 0, round_up(depth, block) - depth), bits), scales};
  if (operands.size() > 2) {
    parts.push_back(cast(cast(along_rows(operands[2]), DType::float32) + offset, scales.dtype()));
  } else if (offset == 0) {
    parts.push_back(zeros_like(scales));
  }
  return {{bits, block, parts.size() > 2}, parts};
}

}  // namespace syclone::ops
