// Moves products of quantised values onto the integer kernels.
#include <algorithm>
#include <cmath>

#include "ops/build.hpp"
#include "ops/codes.hpp"
#include "ops/integer_product.hpp"
#include "ops/map.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

using ops::is;

/// Longer sums of 8-bit products might not fit an int32.
constexpr std::int64_t max_terms = 1 << 15;

/// A factor read as `(codes - zero point) * scale`. The scale may be null too.
struct Dequantized {
  ops::CodedFactor factor;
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
    return part && transpose != nullptr ? ops::transpose(ops::raise_rank(part, rank), transpose->permutation) : part;
  };
  return Dequantized{{arrange(value.input(0)), arrange(zero_point)}, arrange(scale)};
}

Value multiply_codes(const ops::Product& product, Value left, Value right) {
  const auto a = read_dequantized(left);
  const auto b = read_dequantized(right);
  if (!a || !b || (a->scale && ir::product(a->scale.shape()) != 1)) return {};
  auto coded = ops::code_product(product, a->factor, b->factor);
  Value scales = ops::per_column(product, right, b->scale ? b->scale : ops::like(right, 1));
  if (!coded || !scales || ir::product(right.shape()).value() / scales.shape()[0].value() > max_terms) return {};
  auto& [tail, operands] = *coded;
  tail.coding.value().result = DType::float32;
  operands.push_back(a->scale ? scales * ops::as_scalar(a->scale) : scales);
  return left.graph().add(product.with(tail), operands);
}

/// Takes `fn(value, number)` off `value`, if it is that and has one user.
std::optional<double> peel_number(const Site& site, Value& value, Fn fn) {
  if (!is(value, fn) || site.uses(value) != 1 || value.input(0).rank() != value.rank()) return std::nullopt;
  const auto number = value.input(1).scalar();
  if (number) value = value.input(0);
  return number;
}

/// The product that stores the codes which the site casts its result to.
Value store_codes(const Site& site) {
  Value value = site.operands().front();
  const auto highest = peel_number(site, value, Fn::minimum);
  const auto lowest = peel_number(site, value, Fn::maximum);
  const double zero_point = peel_number(site, value, Fn::add).value_or(0);
  const auto [least, most] = ops::integer_range(site.node().type.dtype);
  if (lowest != least || highest != most || std::clamp(std::floor(zero_point), least, most) != zero_point ||
      !is(value, Fn::round) || site.uses(value) != 1) {
    return {};
  }
  value = value.input(0);
  const double step = peel_number(site, value, Fn::div).value_or(1);
  const auto* product = value.as<ops::Product>();
  if (product == nullptr || site.uses(value) != 1 || !std::isnormal(step) || step < 0) return {};
  ops::Tail tail = product->tail;
  if (!tail.coding || tail.has_residual || tail.activation.kind > Activation::Kind::clamp) return {};

  std::vector<Value> operands = value.inputs();
  for (std::size_t index = tail.first_operand() - 1; index < operands.size(); ++index) operands[index] = operands[index] / step;
  const auto bound = [&, least = least, most = most](float limit) {
    return static_cast<float>(std::clamp(limit / step, least - zero_point, most - zero_point));
  };
  tail.activation = {Activation::Kind::clamp, bound(tail.activation.lowest), bound(tail.activation.highest)};
  tail.coding->result = site.node().type.dtype;
  tail.coding->result_zero_point = static_cast<std::int32_t>(zero_point);
  value.graph().set_origin(value.node().origin);
  return value.graph().add(product->with(tail), operands);
}

}  // namespace

ir::Graph recognise_integer_products(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) -> Value {
    const std::vector<Value>& operands = site.operands();
    if (const auto* exact = site.node().as<ops::IntegerProduct>()) return operands.front().graph().add(exact->product, operands);
    const auto* product = site.node().as<ops::Product>();
    if (product == nullptr || site.node().type.dtype != DType::float32) return {};
    return multiply_codes(*product, operands[0], operands[1]);
  });
}

ir::Graph fuse_quantizing(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) {
    const auto* op = site.node().as<ops::Elementwise>();
    const bool makes_codes = op != nullptr && op->fn == Fn::identity && ops::is_byte_integer(op->result);
    return makes_codes && site.operands().front().dtype() == DType::float32 ? store_codes(site) : Value();
  });
}

}  // namespace syclone::passes
