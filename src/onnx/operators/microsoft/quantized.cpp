// The operators of the com.microsoft domain whose weights are quantised block by block.
#include "onnx/operators/microsoft/prepacked.hpp"
#include "ops/build.hpp"
#include "ops/linalg/projection.hpp"

namespace syclone::ops {
namespace {

std::int32_t positive_size(const Call& call, const char* name,
                           std::optional<std::int64_t> usual = {}) {
  const std::int64_t value = usual ? call.integer(name, *usual) : call.get<std::int64_t>(name);
  require(0 < value && value <= max_elements, name, " is ", value, ": expected a positive number");
  return to_int32(value);
}

Value define_matmul_n_bits(const Call& call) {
  constexpr std::int64_t int8_level = 4;
  require(!call[4], "group indices are not supported");
  const std::int64_t layout = call.integer("weight_prepacked", 0);
  require(0 <= layout && layout <= 2, "weight_prepacked is ", layout, ": expected 0, 1 or 2");
  require(is_float(call[0].dtype()), "the input is ", call[0].dtype(), ": expected floats");
  Projection op(call[0].dtype(), positive_size(call, "K"));
  op.format = {positive_size(call, "bits", 4), positive_size(call, "block_size"), bool(call[3])};
  op.allows_int8 = call.integer("accuracy_level", 0) == int8_level;
  const Value codes =
      layout == 0 ? call[1] : undo_prepacking(call[1], op.depth, op.format->bits, layout == 1);
  const Value y = op.of({call[0], block_operands(codes, call[2], call[3], positive_size(call, "N"),
                                                 op.format->bits)});
  return call[5] ? y + call[5] : y;
}

/// Any other layout than an embedding's. It is dequantised after the gather where the axes allow.
Value gather_blocks(const Call& call, std::int64_t axis, std::int64_t blocked, std::int64_t block,
                    std::int64_t bits) {
  const bool is_packed = call[0].dtype() == DType::uint8;
  const auto unpacked = [&](Value x) { return is_packed ? split_bytes(x, bits) : x; };
  const Value codes = unpacked(call[0]);
  const Value indices = cast(call[1], DType::int64);
  const Value rows = as_scalar(extent(codes, axis));
  const Value exists = both(less_equal(-rows, indices), less(indices, rows));
  const auto picked = [&](Value x) { return gather(x, keep_if(exists, indices), axis); };
  const Value block_of = iota(extent(codes, blocked)) / static_cast<double>(block);
  const auto spread = [&](Value x) {
    if (axis == blocked) return picked(gather(x, block_of, blocked));
    return gather(picked(x), block_of, blocked < axis ? blocked : blocked + indices.rank() - 1);
  };
  const Value levels = as_float(picked(codes));
  const Value zero = call[3]
                         ? as_float(spread(narrow(unpacked(call[3]), -1, 0, extent(call[2], -1))))
                         : like(levels, is_packed ? 1 << (bits - 1) : 0);
  const Value y = cast((levels - zero) * as_float(spread(call[2])), call[2].dtype());
  Axes trailing = all_axes(indices.rank() + codes.rank() - axis - 1);
  trailing.erase(trailing.begin(), trailing.begin() + indices.rank());
  return keep_if(unsqueeze(exists, trailing), y);
}

Value define_gather_block_quantized(const Call& call) {
  const Value data = call[0];
  const std::int64_t axis = normalize_axis(call.integer("gather_axis", 0), data.rank());
  const std::int64_t blocked = normalize_axis(call.integer("quantize_axis", 1), data.rank());
  const BlockFormat format{positive_size(call, "bits", 4), positive_size(call, "block_size", 128),
                           bool(call[3])};
  const bool is_packed = data.dtype() == DType::uint8;
  require(is_packed || data.dtype() == DType::int4 || data.dtype() == DType::uint4, "the data is ",
          data.dtype(), ": expected uint8, int4 or uint4");
  require(format.bits == 4 || (is_packed && (format.bits == 2 || format.bits == 8)), "bits is ",
          format.bits, ", which ", data.dtype(), " cannot hold");
  ir::Dims blocks = data.shape();
  if (is_packed) blocks.back() = blocks.back() * (8 / format.bits);
  const ir::Dim depth = blocks[blocked];
  blocks[blocked] = ceil_div(depth, format.block);
  require(call[2].shape() == blocks, "the scales have the shape ", call[2].shape(), ": expected ",
          blocks);

  if (!is_packed || data.rank() != 2 || axis != 0 || blocked != 1 ||
      blocks[1] * format.block != depth)
    return gather_blocks(call, axis, blocked, format.block, format.bits);
  return gather_quantized(
      format, block_operands(data, call[2], call[3], blocks[0].value(), format.bits), call[1]);
}

/// What the codes of bitsandbytes stand for: its FP4, and then the NF4 of Dettmers et al. (2023).
Tensor bnb4_levels(std::int64_t type) {
  constexpr std::array fp4{0.0F, 1 / 192.0F, 2 / 3.0F, 1.0F, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F};
  constexpr std::array nf4{-1.0F,        -0.6961928F,  -0.52507305F, -0.3949175F,
                           -0.28444138F, -0.18477343F, -0.09105004F, 0.0F,
                           0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
                           0.44070983F,  0.562617F,    0.72295684F,  1.0F};
  require(type == 0 || type == 1, "quant_type is ", type, ": expected 0 or 1");
  Tensor levels = Tensor::empty(DType::float32, {std::ssize(nf4)});
  for (std::size_t code = 0; code < nf4.size(); ++code)
    levels.data<float>()[code] = type == 1  ? nf4.at(code)
                                 : code < 8 ? fp4.at(code)
                                            : -fp4.at(code - 8);
  return levels;
}

/// Its levels are uneven, so the weights are dequantised once. Blocks run across the rows.
Value define_matmul_bnb4(const Call& call) {
  call.ignore("training_mode");
  const std::int64_t rows = positive_size(call, "N");
  const std::int64_t depth = positive_size(call, "K");
  const std::int64_t block = positive_size(call, "block_size");
  const std::int64_t blocks = ceil_div(rows * depth, block);
  require(call[1].dtype() == DType::uint8 &&
              product(call[1].shape()) == ceil_div<std::int64_t>(rows * depth, 2),
          "the weights are ", call[1].dtype(), call[1].shape(), ", which does not fit N and K");
  // The high half of a byte comes first.
  const Value codes = flatten(flip(split_bytes(unsqueeze(flatten(call[1]), {1}), 4), 1));
  const Value levels =
      gather(call.graph.constant(bnb4_levels(call.get<std::int64_t>("quant_type"))),
             pad_axis(narrow(codes, 0, 0, rows * depth), 0, 0, blocks * block - rows * depth), 0);
  const Value scaled =
      reshape_to(levels, {blocks, block}) * reshape_to(as_float(call[2]), {blocks, 1});
  const Value weights =
      cast(reshape_to(narrow(flatten(scaled), 0, 0, rows * depth), {rows, depth}), call[0].dtype());
  return matmul(call[0], call.flag("transB", true) ? swap_last(weights) : weights);
}

[[maybe_unused]] const bool has_quantized_operators = ir::register_operators({
    {"com.microsoft.GatherBlockQuantized", define_gather_block_quantized, MaxInputs{4}},
    {"com.microsoft.MatMulBnb4", define_matmul_bnb4, MaxInputs{3}},
    {"com.microsoft.MatMulNBits", define_matmul_n_bits, MaxInputs{6}},
});

}  // namespace
}  // namespace syclone::ops
