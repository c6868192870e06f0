#include "ops/linalg/quantized_weights.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/portable/dequantize.hpp"

namespace syclone::ops {
namespace {

/// Operands: the indices, and the weights'.
struct GatherQuantized final : ir::Op {
  explicit GatherQuantized(const BlockFormat& format) : format(format) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const std::int64_t depth = operands[1].shape[1].value() * 8 / format.bits;
    format.check(operands, 1, depth);
    ir::Type type{operands[2].dtype, operands[0].shape};
    type.shape.emplace_back(depth);
    return type;
  }

  View lower(Lowering& lowering) const override {
    const PendingWeights weights(format, lowering, 1);
    View result = lowering.allocate_result();
    weights.dequantize(lowering.emitter(), result, dense_input(lowering, 0));
    return result;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Values operands = result.inputs();
    const Value table = cast(format.dequantize(std::span(operands).subspan(1)), result.dtype());
    const Value indices = cast(operands[0], DType::int64);
    const Value rows = as_scalar(extent(table, 0));
    const Value exists = both(less_equal(-rows, indices), less(indices, rows));
    return keep_if(unsqueeze(exists, {-1}), gather(table, keep_if(exists, indices), 0));
  }

  BlockFormat format;
};

/// Operands: any value that depends on a run, and the weights'.
struct Unpack final : ir::Op {
  Unpack(const BlockFormat& format, DType dtype) : format(format), dtype(dtype) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {dtype, {operands[1].shape[0], operands[1].shape[1].value() * 8 / format.bits}};
  }
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::shape : ir::Role::data;
  }

  View lower(Lowering& lowering) const override {
    View result = lowering.allocate_result();
    PendingWeights(format, lowering, 1).dequantize(lowering.emitter(), result);
    return result;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Values operands = result.inputs();
    return cast(format.dequantize(std::span(operands).subspan(1)), dtype);
  }

  BlockFormat format;
  DType dtype;
};

}  // namespace

Value unpack_for(Value user, const BlockFormat& format, Values operands, DType dtype) {
  operands.insert(operands.begin(), user);
  return ir::make<Unpack>(operands, format, dtype);
}

void BlockFormat::check(const ir::Operands& operands, std::size_t first, std::int64_t depth) const {
  const ir::Dims& bytes = operands[first].shape;
  const ir::Dims blocks{bytes[0], ceil_div(depth, block)};
  require(!differ(bytes[1] * 8, blocks[1] * block * bits), "the weights have ", bytes[1],
          " bytes in a row: expected ", blocks[1].value() * block * bits / 8);
  for (std::size_t index = first + 1; index < first + operand_count(); ++index) {
    require(!differ(operands[index].shape[1], blocks[1]), "expected ", blocks,
            " scales and zero points, but got ", operands[index].shape);
  }
}

Value BlockFormat::dequantize(std::span<const Value> operands) const {
  const auto per_block = [&](std::size_t index) {
    return unsqueeze(as_float(operands[index]), {2});
  };
  const Value codes =
      as_float(split_axis(split_bytes(operands[0], bits), 1, {extent(operands[1], 1), block}));
  return merge((codes - (has_zeros ? per_block(2) : like(codes, 1 << (bits - 1)))) * per_block(1),
               1, 3);
}

Value split_bytes(Value bytes, std::int64_t bits) {
  const Value shifts =
      cast(iota(bytes.graph().integers({8 / bits})) * static_cast<double>(bits), DType::uint8);
  const Value fields = apply(Fn::bit_and, {apply(Fn::shift_right, {unsqueeze(bytes, {-1}), shifts}),
                                           like(bytes, (1 << bits) - 1)});
  return merge(fields, bytes.rank() - 1, bytes.rank() + 1);
}

Values block_operands(Value codes, Value scales, Value zeros, std::int64_t rows,
                      std::int64_t bits) {
  require(codes.dtype() == DType::uint8 && (bits == 2 || bits == 4 || bits == 8),
          "expected uint8 with fields of 2, 4 or 8 bits");
  require(is_float(scales.dtype()), "the scales are ", scales.dtype(), ": expected floats");
  const auto as_rows = [&](Value x) { return reshape_to(x, {rows, -1}); };
  Values operands{as_rows(codes), as_rows(scales)};
  if (!zeros) return operands;
  require(is_float(zeros.dtype()) || zeros.dtype() == DType::uint8, "the zero points are ",
          zeros.dtype(), ": expected uint8 or floats");
  operands.push_back(is_float(zeros.dtype()) ? as_rows(zeros)
                                             : cast(narrow(split_bytes(as_rows(zeros), bits), 1, 0,
                                                           extent(operands[1], 1)),
                                                    scales.dtype()));
  return operands;
}

Value gather_quantized(const BlockFormat& format, Values operands, Value indices) {
  require(!is_float(indices.dtype()), "indices must be integers, but are ", indices.dtype());
  operands.insert(operands.begin(), indices);
  const Value result = ir::make<GatherQuantized>(operands, format);
  const bool has_kernel =
      format.block % QuantizedWeights::run == 0 && computes_in_float(result.dtype());
  return has_kernel ? result : result.node().op->decompose(result);
}

PendingWeights::PendingWeights(const BlockFormat& format, Lowering& lowering, std::size_t first)
    : format(format),
      codes(dense_input(lowering, first)),
      scales(dense_input(lowering, first + 1)) {
  if (format.has_zeros) zeros = dense_input(lowering, first + 2);
}

QuantizedWeights PendingWeights::operator()(Binder& bind) const {
  return {.codes = bind.read(codes).as<std::uint8_t>(),
          .scales = bind.read(scales),
          .zeros = zeros ? bind.read(*zeros) : Source{},
          .bits = format.bits,
          .block = Divisor(format.block),
          .blocks = to_int32(scales.shape()[1]),
          .row_bytes = to_int32(codes.shape()[1])};
}

PendingWeights PendingWeights::rows(std::int64_t first, std::int64_t count) const {
  PendingWeights part = *this;
  const auto cut = [&](View& view) { view.layout = view.layout.sliced(0, first, count); };
  cut(part.codes);
  cut(part.scales);
  if (part.zeros) cut(*part.zeros);
  return part;
}

void PendingWeights::dequantize(Emitter& emit, const View& to,
                                const std::optional<View>& indices) const {
  constexpr int run = QuantizedWeights::run;
  const auto bytes =
      static_cast<double>(to.layout.size()) * (size_of(to.dtype) + format.bits / 8.0);
  emit.launch(
      [*this, to, indices](Binder& bind) {
        return portable::Dequantize{(*this)(bind),
                                    indices ? bind.read(*indices) : Source{},
                                    to_int32(codes.shape()[0]),
                                    bind.write(to),
                                    Divisor(to.shape().back() / run),
                                    static_cast<std::uint32_t>(to.layout.size() / run)};
      },
      {.bytes = bytes});
}

}  // namespace syclone::ops
