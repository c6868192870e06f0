#include "ops/elementwise/quantized.hpp"

#include <cmath>

#include "core/dtype.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/portable/quantized.hpp"

namespace syclone::ops {
namespace {

using portable::FloatCode;

std::optional<FloatCode> float_code(DType type) {
  const DTypeTraits& traits = traits_of(type);
  if (!traits.is_coded || traits.kind != DTypeKind::floating) return std::nullopt;
  return FloatCode{traits.minifloat};
}

struct Reinterpret final : ir::Op {
  explicit Reinterpret(DType type, bool feeds_table = false)
      : type(type), feeds_table(feeds_table) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    require(size_of(operands[0].dtype) == size_of(type), "cannot read ", operands[0].dtype, " as ",
            type, ", which has another size");
    return {type, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    View view = dense_input(lowering, 0, lowering.operands()[0].dtype);
    view.dtype = type;
    return view;
  }

  /// Only stored quantised values can be written under another type.
  [[nodiscard]] Value decompose(Value result) const override {
    const auto* constant = result.input(0).as<ir::Constant>();
    const auto* parameter = result.input(0).as<ir::Parameter>();
    if (constant == nullptr && parameter == nullptr) return Op::decompose(result);
    const auto quantized =
        std::make_shared<Tensor>(constant != nullptr ? constant->tensor : parameter->initial.get());
    return result.graph().constant({{quantized, quantized->data()}, type, quantized->shape()});
  }

  DType type;
  bool feeds_table;  ///< Its one user is the gather of `decode`.
};

struct Encode final : ir::Op {
  Encode(DType type, const Rounding& rounding) : type(type), rounding(rounding) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {type, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    using Direction = Rounding::Direction;
    const View x = dense_input(lowering, 0);
    View result = lowering.allocate_result();
    const std::uint32_t carry = rounding.direction == Direction::up     ? 0x7FFFFF
                                : rounding.direction == Direction::down ? 0
                                                                        : 0x400000;
    lowering.emitter().launch(
        [=, format = float_code(type).value(), saturates = rounding.saturates](Binder& bind) {
          return portable::Encode{bind.read(x), bind.write(result).as<std::uint8_t>(),
                                  format,       saturates,
                                  carry,        static_cast<std::uint32_t>(x.layout.size())};
        });
    return result;
  }

  DType type;
  Rounding rounding;
};

Value convert(const Call& call, DType type) {
  require(type != DType::string || call[0].dtype() == type, "only the host can write strings");
  if (!is_coded(type) || call[0].dtype() == type) return cast(call[0], type);
  using Direction = Rounding::Direction;
  const std::string mode = choice(call, "round_mode", {"up", "down", "nearest"});
  return encode(call[0], type,
                {call.flag("saturate", true), mode == "up"     ? Direction::up
                                              : mode == "down" ? Direction::down
                                                               : Direction::nearest});
}

Value define_bit_cast(const Call& call) {
  const DType type = dtype_from_onnx(call.get<std::int64_t>("to"));
  require(type != DType::string, "cannot read numbers as strings");
  require(!is_complex(type), ir::no_complex);
  require(bits_of(type) == bits_of(call[0].dtype()), "cannot read ", call[0].dtype(), " as ", type,
          ", which has another size");
  return type == DType::boolean ? cast(reinterpret(call[0], DType::uint8), type)
                                : reinterpret(call[0], type);
}

[[maybe_unused]] const bool has_quantized_operators = ir::register_operators({
    {"BitCast", define_bit_cast},
    {"Cast",
     [](const Call& call) { return convert(call, dtype_from_onnx(call.get<std::int64_t>("to"))); }},
    {"CastLike", [](const Call& call) { return convert(call, call[1].dtype()); }},
});

}  // namespace

bool holds_integers(DType type) { return traits_of(type).kind != DTypeKind::floating; }

std::pair<double, double> integer_range(DType type) {
  const double count = std::ldexp(1, bits_of(type));
  return traits_of(type).kind == DTypeKind::signed_integer ? std::pair(-count / 2, count / 2 - 1)
                                                           : std::pair(0.0, count - 1);
}

Value reinterpret(Value x, DType type) {
  if (x.as<Reinterpret>() != nullptr && x.dtype() == DType::string) x = x.input(0);
  return x.dtype() == type ? x : ir::make<Reinterpret>({x}, type);
}

Value decode(Value quantized) {
  constexpr int code_count = 256;
  const auto format = float_code(quantized.dtype());
  const int mask = (1 << bits_of(quantized.dtype())) - 1;
  const double highest = integer_range(quantized.dtype()).second;
  const Tensor table = Tensor::empty(DType::float32, {code_count});
  for (int byte = 0; byte < code_count; ++byte) {
    const int code = byte & mask;
    table.data<float>()[byte] =
        format ? format->decode(code) : static_cast<float>(code > highest ? code - mask - 1 : code);
  }
  return gather(quantized.graph().constant(table),
                ir::make<Reinterpret>({quantized}, DType::uint8, true), 0);
}

Value decoded_codes(Value value) {
  if (value.inputs().size() != 2 || !value.node().op->only_moves()) return {};
  const Value bytes = value.input(1);
  const auto* op = bytes.as<Reinterpret>();
  return op != nullptr && op->feeds_table ? bytes.input(0) : Value();
}

Value encoded_value(Value codes) {
  const auto* op = codes.as<Encode>();
  return op != nullptr && op->rounding.saturates ? codes.input(0) : Value();
}

Value encode(Value x, DType type, const Rounding& rounding) {
  if (float_code(type)) return ir::make<Encode>({cast(x, DType::float32)}, type, rounding);
  const Value whole = cast(x, DType::int64);
  return reinterpret(
      cast(apply(Fn::bit_and, {whole, like(whole, (1 << bits_of(type)) - 1)}), DType::uint8), type);
}

}  // namespace syclone::ops
