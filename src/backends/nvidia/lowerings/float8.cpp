// Finds the products of float8 models, and the rounding before them.
#include <algorithm>
#include <cmath>
#include <optional>

#include "backends/nvidia/lowerings/byte_products.hpp"
#include "backends/nvidia/products.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/linalg/integer_product.hpp"
#include "ops/linalg/matmul.hpp"
#include "passes/rewrite.hpp"

namespace syclone::nvidia {
namespace {

using ir::Value;

constexpr DType float8 = DType::float8_e4m3fn;

/// Multiplies its operand, whose rows are whole vectors of codes, and rounds it with saturation.
struct RoundToFloat8 final : ir::Op {
  explicit RoundToFloat8(float scale) : scale(scale) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {float8, operands[0].shape};
  }
  [[nodiscard]] int factors() const override { return 1; }

  View lower(Lowering& lowering) const override {
    const View x = ops::dense_input(lowering, 0);
    View result = lowering.allocate_result();
    lowering.emitter().launch([=, scale = scale](Binder& bind) {
      return gpu::EncodeFloat8{bind.read(x), bind.write(result).as<std::uint8_t>(), scale,
                               static_cast<std::uint32_t>(x.layout.size())};
    });
    return result;
  }

  float scale;
};

bool is_zero(Value x) {
  while (ops::is_reshaping(x.node())) x = x.input(0);
  const Value codes = ops::decoded_codes(x);
  const auto* constant = (codes ? codes : x).as<ir::Constant>();
  if (constant == nullptr) return false;
  const std::span bytes(constant->tensor.data<std::uint8_t>(), constant->tensor.bytes());
  return std::ranges::all_of(bytes, [](std::uint8_t byte) { return byte == 0; });
}

Value skip_zero_point(Value x, Fn fn) {
  return ops::is(x, fn) && x.input(0).shape() == x.shape() && is_zero(x.input(1)) ? x.input(0) : x;
}

struct Float8Factor {
  Value codes;
  Value scale;
};

std::optional<Float8Factor> read_float8(Value value) {
  const auto* transpose = value.as<ops::Transpose>();
  const Value scaled = transpose != nullptr ? value.input(0) : value;
  const bool has_scale = ops::is(scaled, Fn::mul) && scaled.input(0).shape() == scaled.shape();
  const Value codes =
      ops::decoded_codes(skip_zero_point(has_scale ? scaled.input(0) : scaled, Fn::sub));
  if (!codes || codes.dtype() != float8) return std::nullopt;
  const auto arrange = [&](Value x) {
    return transpose == nullptr
               ? x
               : ops::transpose(ops::raise_rank(x, value.rank()), transpose->permutation);
  };
  return Float8Factor{arrange(codes), arrange(has_scale ? scaled.input(1) : ops::like(scaled, 1))};
}

}  // namespace

ir::Graph recognise_float8_products(const ir::Graph& graph) {
  return passes::rewrite(graph, [](const passes::Site& site) -> Value {
    const auto* product = site.node().as<ops::MatMul>();
    if (product == nullptr || product->epilogue.quantization ||
        site.node().type.dtype != DType::float32)
      return {};
    const auto a = read_float8(site.operands()[0]);
    const auto b = read_float8(site.operands()[1]);
    if (!a || !b || ir::product(a->scale.shape()) != 1 ||
        !can_multiply_bytes(*product, b->codes.type()))
      return {};
    const Value scales = ops::per_column(*product, b->codes, b->scale);
    if (!scales) return {};
    const Value zero = scales.graph().scalar(0, DType::int32);
    return ir::make<ops::MatMul>(
        {a->codes, b->codes, zero, ops::expand(zero, ops::shape_of(scales)),
         scales * ops::as_scalar(a->scale) * product->epilogue.scale},
        ops::EpilogueSpec{
            .quantization = ops::Quantization{.result = DType::float32, .has_zero_point = false}});
  });
}

ir::Graph fuse_float8_rounding(const ir::Graph& graph) {
  std::vector<bool> is_multiplied(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const auto* product = graph[id].as<ops::MatMul>();
    if (product != nullptr && product->epilogue.quantization)
      is_multiplied[graph[id].inputs[0]] = true;
  }
  return passes::rewrite(graph, [&](const passes::Site& site) -> Value {
    if (!is_multiplied[site.id()] || site.node().type.dtype != float8) return {};
    const Value codes = site.keep();
    Value x = ops::encoded_value(codes);
    if (!x) return codes;
    bool is_private = site.uses(x) == 1;
    x = skip_zero_point(x, Fn::add);
    const auto step =
        ops::is(x, Fn::div) && x.input(0).rank() == x.rank() ? x.input(1).scalar() : std::nullopt;
    const bool divides = step && std::isnormal(static_cast<float>(1 / *step));
    is_private = is_private && site.uses(x) == 1;
    if (divides) x = x.input(0);
    const float scale = divides ? static_cast<float>(1 / *step) : 1;

    const auto* product = x.as<ops::MatMul>();
    if (product == nullptr || !product->epilogue.quantization || product->epilogue.has_residual ||
        !is_private || site.uses(x) != 1)
      return ir::make<RoundToFloat8>({x}, scale);
    ops::EpilogueSpec epilogue = product->epilogue;
    epilogue.quantization.value().result = float8;
    epilogue.quantization.value().result_scale = scale;
    x.graph().set_origin(x.node().origin);
    return ir::make<ops::MatMul>(x.inputs(), epilogue);
  });
}

}  // namespace syclone::nvidia
