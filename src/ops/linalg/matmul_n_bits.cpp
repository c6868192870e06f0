// MatMulNBits: a product with weights of 2, 4 or 8 bits, scaled block by block.
#include "ops/build.hpp"
#include "ops/composite.hpp"

namespace syclone::ops {
namespace {

/// Splits each byte along the last axis into its fields of `bits` bits, the low ones first.
Value split_bytes(Value bytes, std::int64_t bits) {
  const Value shifts =
      cast(iota(bytes.graph().integers({8 / bits})) * static_cast<double>(bits), DType::uint8);
  const Value fields = apply(Fn::bit_and, {apply(Fn::shift_right, {unsqueeze(bytes, {-1}), shifts}),
                                           like(bytes, (1 << bits) - 1)});
  return merge(fields, bytes.rank() - 1, bytes.rank() + 1);
}

ir::Type infer_n_bits(const Composite& op, const ir::Operands& operands) {
  const std::int64_t bits = op.integer("bits");
  const std::int64_t block = op.integer("block_size");
  const std::int64_t k = op.integer("K");
  const ir::Type& a = operands[0];
  const ir::Dims blocks{operands[1].shape[0], ceil_div(k, block)};
  require(a.rank() > 0 && !differ(a.shape.back(), k), "K is ", k, ", but the input's shape is ",
          a.shape);
  require(!differ(operands[1].shape[1] * 8, blocks[1] * block * bits), "the weights have ",
          operands[1].shape[1], " bytes in a row: expected ", blocks[1].value() * block * bits / 8);
  for (std::size_t index = 2; index < operands.size(); ++index) {
    require(!differ(operands[index].shape[1], blocks[1]), "expected ", blocks,
            " scales and zero points, but got ", operands[index].shape);
  }
  ir::Type type{a.dtype, a.shape};
  type.shape.back() = blocks[0];
  return type;
}

Value expand_n_bits(const Composite& op, std::span<const Value> operands) {
  const std::int64_t bits = op.integer("bits");
  const std::int64_t block = op.integer("block_size");
  const std::int64_t k = op.integer("K");
  const Value levels =
      as_float(split_axis(split_bytes(operands[1], bits), 1, {ceil_div(k, block), block}));
  const Value zero =
      operands.size() > 3 ? unsqueeze(operands[3], {2}) : like(levels, 1 << (bits - 1));
  const Value weights = merge((levels - zero) * unsqueeze(operands[2], {2}), 1, 3);
  return matmul(operands[0],
                transpose(cast(narrow(weights, 1, 0, k), operands[0].dtype()), {1, 0}));
}

/// Operands: the left factor, the weights' bytes as [n, byte], and the scales and, unless they are
/// all in the middle of the range, the zero points as float32 [n, block].
constexpr Composite::Rule n_bits_product{"MatMulNBits", infer_n_bits, expand_n_bits};

Value define_matmul_n_bits(const Call& call) {
  require(!call[4], "group indices are not supported");
  require(!call.flag("weight_prepacked"), "the attribute 'weight_prepacked' is not supported");
  call.ignore("accuracy_level");
  const auto size = [&](const char* name) {
    const auto value = call.get<std::int64_t>(name);
    require(0 < value && value <= max_elements, name, " is ", value,
            ": expected a positive number");
    return value;
  };
  const std::int64_t bits = call.integer("bits", 4);
  require(call[1].dtype() == DType::uint8 && (bits == 2 || bits == 4 || bits == 8),
          "expected uint8 with fields of 2, 4 or 8 bits");
  const auto rows = [&](std::size_t index) { return reshape_to(call[index], {size("N"), -1}); };
  std::vector<Value> operands{call[0], rows(1), as_float(rows(2))};
  if (call[3]) {
    require(is_float(call[3].dtype()) || call[3].dtype() == DType::uint8, "the zero points are ",
            call[3].dtype(), ": expected uint8 or floats");
    operands.push_back(as_float(is_float(call[3].dtype()) ? rows(3)
                                                          : narrow(split_bytes(rows(3), bits), 1, 0,
                                                                   extent(operands[2], 1))));
  }
  const Value y = ir::make<Composite>(
      operands, n_bits_product,
      ir::Attributes{{"bits", bits}, {"block_size", size("block_size")}, {"K", size("K")}});
  return call[5] ? y + call[5] : y;
}

[[maybe_unused]] const bool has_matmul_n_bits_operators =
    ir::register_operators({{"com.microsoft.MatMulNBits", define_matmul_n_bits, MaxInputs{6}}});

}  // namespace
}  // namespace syclone::ops
