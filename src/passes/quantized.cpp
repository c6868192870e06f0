#include "passes/quantized.hpp"

#include <cmath>
#include <utility>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/linalg/integer_product.hpp"

namespace syclone::passes {
namespace {

using ops::is;

/// Longer sums of 8-bit products might not fit an int32.
constexpr std::int64_t max_terms = 1 << 15;

/// A factor read as `(quantized - zero point) * scale`. The scale may be null too.
struct Dequantized {
  ops::QuantizedFactor factor;
  Value scale;
};

std::optional<Dequantized> read_dequantized(Value value) {
  const auto* transpose = value.as<ops::Transpose>();
  const std::int64_t rank = value.rank();
  if (transpose != nullptr) value = value.input(0);
  const auto peel = [&](Fn fn) {
    if (!is(value, fn) || value.input(0).shape() != value.shape()) return Value();
    return std::exchange(value, value.input(0)).input(1);
  };
  const Value scale = peel(Fn::mul);
  const Value zero_point = peel(Fn::sub);
  if (!is(value, Fn::identity)) return std::nullopt;
  const auto arrange = [&](Value part) {
    return part && transpose != nullptr
               ? ops::transpose(ops::raise_rank(part, rank), transpose->permutation)
               : part;
  };
  return Dequantized{
      {arrange(value.input(0)), arrange(zero_point), !scale || product(scale.shape()) == 1},
      arrange(scale)};
}

Value multiply_quantized(const ops::Product& product, Value left, Value right,
                         const QuantizedFilter& is_supported) {
  const auto a = read_dequantized(left);
  const auto b = read_dequantized(right);
  if (!a || !b || (a->scale && ir::product(a->scale.shape()) != 1)) return {};
  auto coded = ops::quantized_product(product, a->factor, b->factor);
  Value scales = ops::per_column(product, right, b->scale ? b->scale : ops::like(right, 1));
  if (!coded || !scales || !is_supported(product, coded->first, b->factor.quantized.type()) ||
      ir::product(right.shape()).value() / scales.shape()[0].value() > max_terms)
    return {};
  auto& [epilogue, operands] = *coded;
  epilogue.quantization.value().result = DType::float32;
  scales = scales * std::exchange(epilogue.scale, 1);
  operands.push_back(a->scale ? scales * ops::as_scalar(a->scale) : scales);
  return left.graph().add(product.with(epilogue), operands);
}

/// Takes `fn(value, number)` off `value`, if it is that and has one user.
std::optional<double> peel_number(const Site& site, Value& value, Fn fn) {
  if (!is(value, fn) || site.uses(value) != 1 || value.input(0).rank() != value.rank())
    return std::nullopt;
  const auto number = value.input(1).scalar();
  if (number) value = value.input(0);
  return number;
}

Value rebuild(Value old, ops::EpilogueSpec epilogue, const std::vector<Value>& operands,
              const Quantizing& to) {
  epilogue.quantization.value().result = to.type;
  epilogue.quantization.value().result_zero_point = static_cast<std::int32_t>(to.zero_point);
  old.graph().set_origin(old.node().origin);
  return old.graph().add(old.as<ops::Product>()->with(epilogue), operands);
}

/// Makes an integer product quantise its own result.
Value quantize_product(const Quantizing& to) {
  const auto* product = to.value.as<ops::Product>();
  if (product == nullptr) return {};
  ops::EpilogueSpec epilogue = product->epilogue;
  if (!epilogue.quantization || epilogue.has_residual ||
      epilogue.activation.kind > Activation::Kind::clamp)
    return {};
  std::vector<Value> operands = to.value.inputs();
  for (std::size_t index = epilogue.first_operand() - 1; index < operands.size(); ++index)
    operands[index] = operands[index] / to.step;
  epilogue.activation = {Activation::Kind::clamp, to.bound(epilogue.activation.lowest),
                         to.bound(epilogue.activation.highest)};
  return rebuild(to.value, epilogue, operands, to);
}

/// Makes a product that quantises its result add a quantised residual to that.
Value quantize_sum(const Site& site, const Quantizing& to) {
  Value sum = to.value;
  const double floor = peel_number(site, sum, Fn::maximum).value_or(-HUGE_VAL);
  if (!is(sum, Fn::add) || site.uses(sum) != 1 || std::isnan(floor)) return {};
  for (const std::size_t side : {1, 0}) {
    const auto own = read_quantized_term(site, sum.input(side));
    const auto other = read_quantized_term(site, sum.input(1 - side));
    const auto* product = own ? own->quantized.as<ops::Product>() : nullptr;
    if (!own || !other || product == nullptr || !own->has_one_user ||
        other->quantized.shape() != own->quantized.shape())
      continue;
    ops::EpilogueSpec epilogue = product->epilogue;
    if (!epilogue.quantization || epilogue.has_residual) continue;
    const double offset =
        (epilogue.quantization->result_zero_point - own->zero_point) * own->scale -
        other->zero_point * other->scale;
    const auto in_steps = [&](double number) { return static_cast<float>(number / to.step); };
    epilogue.quantization->sum = {in_steps(own->scale), in_steps(other->scale), in_steps(offset),
                                  to.bound(floor), to.bound(HUGE_VAL)};
    epilogue.has_residual = true;
    std::vector<Value> operands = own->quantized.inputs();
    operands.push_back(other->quantized);
    return rebuild(own->quantized, epilogue, operands, to);
  }
  return {};
}

}  // namespace

std::optional<Quantizing> read_quantizing(const Site& site) {
  const DType type = site.node().type.dtype;
  if (site.node().as<ops::Elementwise>() == nullptr ||
      site.node().as<ops::Elementwise>()->fn != Fn::identity || !ops::is_byte_integer(type))
    return std::nullopt;
  Value value = site.operands().front();
  const auto highest = peel_number(site, value, Fn::minimum);
  const auto lowest = peel_number(site, value, Fn::maximum);
  const double zero_point = peel_number(site, value, Fn::add).value_or(0);
  const auto [least, most] = ops::integer_range(type);
  if (lowest != least || highest != most ||
      std::clamp(std::floor(zero_point), least, most) != zero_point || !is(value, Fn::round) ||
      site.uses(value) != 1) {
    return std::nullopt;
  }
  value = value.input(0);
  const double step = peel_number(site, value, Fn::div).value_or(1);
  if (value.dtype() != DType::float32 || site.uses(value) != 1 || !std::isnormal(step) || step < 0)
    return std::nullopt;
  return Quantizing{value, type, step, zero_point, least - zero_point, most - zero_point};
}

std::optional<QuantizedTerm> read_quantized_term(const Site& site, Value value) {
  const auto found = value.as<ops::Transpose>() == nullptr ? read_dequantized(value) : std::nullopt;
  if (!found || !ops::is_byte_integer(found->factor.quantized.dtype())) return std::nullopt;
  const auto scale = found->scale ? found->scale.scalar() : 1;
  const auto zero_point = found->factor.zero_point ? found->factor.zero_point.scalar() : 0;
  if (!scale || !zero_point) return std::nullopt;
  while (site.uses(value) == 1 && value != found->factor.quantized) value = value.input(0);
  return QuantizedTerm{found->factor.quantized, *scale, *zero_point, site.uses(value) == 1};
}

ir::Graph recognise_integer_products(const ir::Graph& graph, const QuantizedFilter& is_supported) {
  return rewrite(graph, [&](const Site& site) -> Value {
    const std::vector<Value>& operands = site.operands();
    if (const auto* exact = site.node().as<ops::IntegerProduct>())
      return operands.front().graph().add(exact->product, operands);
    const auto* product = site.node().as<ops::Product>();
    if (product == nullptr || product->epilogue.quantization ||
        site.node().type.dtype != DType::float32)
      return {};
    return multiply_quantized(*product, operands[0], operands[1], is_supported);
  });
}

ir::Graph fuse_quantizing(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) {
    const auto to = read_quantizing(site);
    if (!to) return Value();
    const Value product = quantize_product(*to);
    return product ? product : quantize_sum(site, *to);
  });
}

}  // namespace syclone::passes
