// The gradients of the element-wise functions, and their names in ONNX.
#include <map>
#include <numbers>

#include "ops/build.hpp"

namespace syclone::ops {
namespace {

Value call(Fn fn, Value x) { return apply(fn, {x}); }

Value erf_slope_at(Value x) { return call(Fn::exp, -(x * x)) * (2 * std::numbers::inv_sqrtpi); }

Value gelu_slope_at(Value x) {
  constexpr double root_half = std::numbers::sqrt2 / 2;
  const Value density = call(Fn::exp, x * x * -0.5) * (root_half * std::numbers::inv_sqrtpi) * x;
  return call(Fn::erf, x * root_half) * 0.5 + 0.5 + density;
}

Value tanh_gelu_slope_at(Value x) {
  // Past this the slope is 0 or 1, and the cube would only overflow.
  constexpr double flat = 30;
  x = clamp(x, like(x, -flat), like(x, flat));
  const Value gate = call(Fn::sigmoid, (x * x * (gelu_slope * gelu_cubic) + gelu_slope) * x);
  return ((x * x * (3 * gelu_slope * gelu_cubic) + gelu_slope) * x * (1 - gate) + 1) * gate;
}

/// For y = fn(x), given the gradient g of y.
Value unary_gradient(Fn fn, Value x, Value y, Value g) {
  const auto root = [](Value square) { return call(Fn::sqrt, square); };
  // 16 bits would round the constants of these formulas.
  const auto in_floats = [&](Value (*slope_at)(Value)) {
    return cast(slope_at(widen(x)) * widen(g), x.dtype());
  };
  switch (fn) {
    case Fn::neg: return -g;
    case Fn::abs: return select(less(x, like(x, 0)), -g, keep_if(less(like(x, 0), x), g));
    case Fn::sqrt: return g / y * 0.5;
    case Fn::exp: return g * y;
    case Fn::expm1: return call(Fn::exp, x) * g;
    case Fn::log: return g / x;
    case Fn::log1p: return g / (x + 1);
    case Fn::tanh: return (1 - y * y) * g;
    case Fn::sigmoid: return (1 - y) * y * g;
    case Fn::erf: return in_floats(erf_slope_at);
    case Fn::gelu: return in_floats(gelu_slope_at);
    case Fn::gelu_tanh: return in_floats(tanh_gelu_slope_at);
    case Fn::sin: return call(Fn::cos, x) * g;
    case Fn::cos: return -call(Fn::sin, x) * g;
    case Fn::tan: return (y * y + 1) * g;
    case Fn::asin: return g / root(1 - x * x);
    case Fn::acos: return -g / root(1 - x * x);
    case Fn::atan: return g / (x * x + 1);
    case Fn::sinh: return call(Fn::cosh, x) * g;
    case Fn::cosh: return call(Fn::sinh, x) * g;
    case Fn::asinh: return g / root(x * x + 1);
    case Fn::acosh: return g / root(x * x - 1);
    case Fn::atanh: return g / (1 - x * x);
    default: return zeros_like(x);  // Rounding is flat.
  }
}

/// The share of `own` in a maximum or a minimum `y`. A tie is split, unless it is with a constant,
/// as in a ReLU. Then `y` alone decides, so that a product can take the bound into its epilogue.
Value extreme_gradient(Value own, Value other, Value y, Value g) {
  if (const auto bound = other.scalar()) return when(*bound == 0 ? y : y - *bound, g);
  return keep_if(equal(own, y), select(equal(other, y), g * 0.5, g));
}

/// Of operand `side` of y = fn(a, b), before it is summed over the axes that it was broadcast
/// along.
Value binary_gradient(Fn fn, std::size_t side, Value a, Value b, Value y, Value g) {
  const bool is_left = side == 0;
  switch (fn) {
    case Fn::add: return g;
    case Fn::sub: return is_left ? g : -g;
    case Fn::div: return is_left ? g / b : -(g * y) / b;
    case Fn::maximum:
    case Fn::minimum: return extreme_gradient(is_left ? a : b, is_left ? b : a, y, g);
    case Fn::when: return is_left ? Value() : when(a, g);
    case Fn::fmod: return is_left ? g : call(Fn::round, (y - a) / b) * g;
    default: break;
  }
  // A power of zero, and the finite powers of zero, are flat. Their formulas would give NaN.
  const Value zero = like(a, 0);
  if (is_left) return apply(Fn::pow, {a, select(equal(b, zero), b, b - 1)}) * b * g;
  const Value is_flat = both(equal(a, zero), less_equal(zero, b));
  return call(Fn::log, select(is_flat, like(a, 1), a)) * y * g;
}

/// A maximum or a minimum with a constant, in operators that have its gradient at a tie.
Value decompose_bound(Fn fn, Value x, Value bound, const ir::Type& type) {
  if (fn == Fn::maximum && bound.scalar() == 0 && bound.rank() == 0)
    return ir::standard("Relu", {x}, type);
  return select(fn == Fn::maximum ? less_equal(x, bound) : less_equal(bound, x), bound, x);
}

const std::map<Fn, std::string> names{
    {Fn::neg, "Neg"},          {Fn::abs, "Abs"},           {Fn::sqrt, "Sqrt"},
    {Fn::exp, "Exp"},          {Fn::log, "Log"},           {Fn::tanh, "Tanh"},
    {Fn::sigmoid, "Sigmoid"},  {Fn::erf, "Erf"},           {Fn::gelu, "Gelu"},
    {Fn::floor, "Floor"},      {Fn::ceil, "Ceil"},         {Fn::round, "Round"},
    {Fn::add, "Add"},          {Fn::sub, "Sub"},           {Fn::mul, "Mul"},
    {Fn::div, "Div"},          {Fn::maximum, "Max"},       {Fn::minimum, "Min"},
    {Fn::equal, "Equal"},      {Fn::less, "Less"},         {Fn::less_equal, "LessOrEqual"},
    {Fn::select, "Where"},     {Fn::pow, "Pow"},           {Fn::mod, "Mod"},
    {Fn::sin, "Sin"},          {Fn::cos, "Cos"},           {Fn::tan, "Tan"},
    {Fn::asin, "Asin"},        {Fn::acos, "Acos"},         {Fn::atan, "Atan"},
    {Fn::sinh, "Sinh"},        {Fn::cosh, "Cosh"},         {Fn::asinh, "Asinh"},
    {Fn::acosh, "Acosh"},      {Fn::atanh, "Atanh"},       {Fn::bit_and, "BitwiseAnd"},
    {Fn::bit_or, "BitwiseOr"}, {Fn::bit_xor, "BitwiseXor"}};

bool is_same_expression(Value a, Value b) {
  if (a == b || (a.scalar() && a.scalar() == b.scalar())) return true;
  const auto* op = a.as<Elementwise>();
  return op != nullptr && is(b, op->fn) &&
         std::ranges::equal(a.inputs(), b.inputs(), is_same_expression);
}

}  // namespace

Value find_gelu_of(Value slope) {
  Value x = slope;
  for (const Fn fn : {Fn::add, Fn::add, Fn::mul, Fn::erf, Fn::mul}) {
    if (!is(x, fn)) return {};
    x = x.input(0);
  }
  return is_same_expression(slope, gelu_slope_at(x)) ? x : Value();
}

Values Elementwise::gradients(const Pullback& p) const {
  const Value g = p.seed();
  const Values in = p.result.inputs();
  if (fn == Fn::identity) {
    require(is_float(in[0].dtype()), "it converts integers that depend on what is differentiated");
    return {cast(g, in[0].dtype())};
  }
  if (in.size() == 1) return {unary_gradient(fn, in[0], p.result, g)};
  if (fn == Fn::mul && in[0] == in[1]) return {in[0] * 2 * g};

  Values found(in.size());
  for (std::size_t side = 0; side < in.size(); ++side) {
    if (!p.wanted[side]) continue;
    if (fn == Fn::mul) {
      found[side] = sum_like(g, in[side], in[1 - side]);
    } else if (fn == Fn::select) {
      found[side] =
          sum_like(side == 1 ? keep_if(in[0], g) : select(in[0], like(g, 0), g), in[side]);
    } else if (const Value whole = binary_gradient(fn, side, in[0], in[1], p.result, g)) {
      found[side] = sum_like(whole, in[side]);
    }
  }
  return found;
}

Value Elementwise::decompose(Value y) const {
  const Values in = y.inputs();
  const auto write = [&](const std::string& name, const ir::Attributes& attributes = {}) {
    return ir::standard(name, in, y.type(), attributes);
  };
  const auto invert = [](Value truth) { return ir::standard("Not", {truth}, truth.type()); };
  if (result == DType::boolean && fn == Fn::select)
    return either(both(in[0], in[1]), both(invert(in[0]), in[2]));
  if (result == DType::boolean && (fn == Fn::maximum || fn == Fn::minimum))
    return write(fn == Fn::maximum ? "Or" : "And");
  if (is_float(result) && (fn == Fn::maximum || fn == Fn::minimum) && in[1].scalar())
    return decompose_bound(fn, in[0], in[1], y.type());
  switch (fn) {
    case Fn::identity: return write("Cast", {{"to", static_cast<std::int64_t>(result)}});
    case Fn::gelu_tanh: return write("Gelu", {{"approximate", "tanh"}});
    case Fn::not_equal: return invert(equal(in[0], in[1]));
    case Fn::when: return select(equal(in[0], like(in[0], 0)), like(y, 0), in[1]);
    case Fn::fmod: return write("Mod", {{"fmod", std::int64_t{1}}});
    case Fn::expm1: return call(Fn::exp, in[0]) - 1;
    case Fn::log1p: return call(Fn::log, in[0] + 1);
    case Fn::shift_left: return write("BitShift", {{"direction", "LEFT"}});
    case Fn::shift_right: return write("BitShift", {{"direction", "RIGHT"}});
    default: return write(names.at(fn));
  }
}

}  // namespace syclone::ops
