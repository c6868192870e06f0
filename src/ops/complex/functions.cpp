#include "ops/complex/functions.hpp"

#include <cmath>
#include <limits>
#include <numbers>

namespace syclone::ops::planar {
namespace {

Value of(Fn fn, Value x) { return apply(fn, {x}); }
Value vanishes(Value x) { return equal(x, like(x, 0)); }
Value or_one(Value divisor) { return select(vanishes(divisor), like(divisor, 1), divisor); }
Value negated_if(Value condition, Value x) { return select(condition, -x, x); }

/// Also true of a negative zero, which tells the side of a branch cut.
Value has_minus(Value x) { return less(x + 1 / x, like(x, 0)); }

Value larger_size(const Number& z) { return maximum(of(Fn::abs, z.re), of(Fn::abs, z.im)); }

/// The smaller part's size over the larger one's, so that no square leaves the range of the type.
Value aspect(const Number& z) {
  const Value smaller = minimum(of(Fn::abs, z.re), of(Fn::abs, z.im));
  const Value larger = larger_size(z);
  return select(equal(smaller, larger), select(vanishes(larger), larger, like(larger, 1)),
                smaller / larger);
}

/// A coordinate of the polar form. Its composition has kinks where the function has none.
struct Polar final : ir::FusedOp {
  explicit Polar(bool is_angle) : is_angle(is_angle) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    const Number z{operands[0], operands[1]};
    const Value ratio = aspect(z);
    if (!is_angle) return larger_size(z) * of(Fn::sqrt, ratio * ratio + 1);
    const Value octant = of(Fn::atan, ratio);
    const Value quadrant =
        select(less(of(Fn::abs, z.re), of(Fn::abs, z.im)), std::numbers::pi / 2 - octant, octant);
    return negated_if(has_minus(z.im),
                      select(has_minus(z.re), std::numbers::pi - quadrant, quadrant));
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Number z{p.operand(0), p.operand(1)};
    const Value length = or_one(is_angle ? magnitude(z) : p.result);
    const Value cosine = z.re / length;
    const Value sine = z.im / length;
    if (!is_angle) return {p.seed() * cosine, p.seed() * sine};
    return {-p.seed() * sine / length, p.seed() * cosine / length};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }

  bool is_angle;
};

Number times_i(const Number& z) { return {-z.im, z.re}; }
Number over_i(const Number& z) { return {z.im, -z.re}; }
Number one_like(const Number& z) { return split(expand(like(z.re, 1), shape_of(z.re))); }

Number sqrt(const Number& z) {
  const Value is_left = less(z.re, like(z.re, 0));
  const Value is_below = has_minus(z.im);
  const Value major = of(Fn::sqrt, magnitude(z) * 0.5 + negated_if(is_left, z.re) * 0.5);
  const Value minor = z.im / (or_one(major) * 2);
  return {select(is_left, negated_if(is_below, minor), major),
          select(is_left, negated_if(is_below, major), minor)};
}

Number sinh(const Number& z) {
  return {of(Fn::sinh, z.re) * of(Fn::cos, z.im), of(Fn::cosh, z.re) * of(Fn::sin, z.im)};
}

Number cosh(const Number& z) {
  return {of(Fn::cosh, z.re) * of(Fn::cos, z.im), of(Fn::sinh, z.re) * of(Fn::sin, z.im)};
}

/// By the addition theorem, in which nothing overflows.
Number tanh(const Number& z) {
  const Value t = of(Fn::tanh, z.re);
  const Value u = of(Fn::tan, z.im);
  const Value divisor = t * t * (u * u) + 1;
  return {t * (u * u + 1) / divisor, u * (1 - t * t) / divisor};
}

Number whole_power(const Number& z, int exponent) {
  if (exponent < 0) return one_like(z) / whole_power(z, -exponent);
  if (exponent <= 1) return exponent == 0 ? one_like(z) : z;
  const Number half = whole_power(z * z, exponent / 2);
  return exponent % 2 == 0 ? half : half * z;
}

Value define_power(const Call& call) {
  constexpr double max_whole = 100;
  const DType type = is_complex(call[0].dtype()) ? call[0].dtype() : call[1].dtype();
  const Number z = split(ops::cast(call[0], type));
  const Number w = split(ops::cast(call[1], type));
  const std::optional<double> number = call[1].rank() == 0 ? call[1].scalar() : std::nullopt;
  if (number && std::abs(*number) <= max_whole && *number == std::round(*number))
    return join(whole_power(z, static_cast<int>(*number)));
  // Zero has no logarithm. Its powers are zero, but for the zeroth.
  const Value is_origin = vanishes(larger_size(z));
  const auto [re, im] = exp(w * log({select(is_origin, like(z.re, 1), z.re), z.im}));
  const Value is_null = both(is_origin, less(like(w.re, 0), w.re));
  const Value is_pole = both(is_origin, less(like(w.re, 0), larger_size(w)));
  const Value at_pole = like(re, std::numeric_limits<double>::quiet_NaN());
  const auto settle = [&](Value x) {
    return select(is_null, like(x, 0), select(is_pole, at_pole, x));
  };
  return join({settle(re), settle(im)});
}

auto function(Number (*body)(const Number&)) {
  return [body](const Call& call) { return join(body(split(call[0]))); };
}

auto test_of_either(std::string_view name) {
  return [name](const Call& call) {
    const auto [re, im] = split(call[0]);
    return either(call_real(name, call, {re}).front(), call_real(name, call, {im}).front());
  };
}

Value define_division(const Call& call) {
  const Number a = split(call[0]);
  if (is_complex(call[1].dtype())) return join(a / split(call[1]));
  return join({a.re / call[1], a.im / call[1]});
}

Value define_equal(const Call& call) {
  const Number a = split(call[0]);
  const Number b = split(call[1]);
  return both(equal(a.re, b.re), equal(a.im, b.im));
}

Value define_angle(const Call& call) {
  require(is_differentiable(call[0].dtype()), "the input is ", call[0].dtype(),
          ": expected floats");
  return angle(split(call[0]));
}

[[maybe_unused]] const bool has_functions =
    ir::register_operators({{"syclone.Angle", define_angle, MaxInputs{1}}}) &&
    ir::register_complex_operators({
        {"Abs", [](const Call& call) { return magnitude(split(call[0])); }},
        {"Cos", function([](const Number& z) { return cosh(times_i(z)); })},
        {"Cosh", function(cosh)},
        {"Div", define_division},
        {"Equal", define_equal},
        {"Exp", function(exp)},
        {"IsInf", test_of_either("IsInf")},
        {"IsNaN", test_of_either("IsNaN")},
        {"Log", function(log)},
        {"Pow", define_power},
        {"Reciprocal", function([](const Number& z) { return one_like(z) / z; })},
        {"Sigmoid", function([](const Number& z) {
           const auto [re, im] = tanh({z.re * 0.5, z.im * 0.5});
           return Number{re * 0.5 + 0.5, im * 0.5};
         })},
        {"Sign", function([](const Number& z) {
           const Value length = or_one(magnitude(z));
           return Number{z.re / length, z.im / length};
         })},
        {"Sin", function([](const Number& z) { return over_i(sinh(times_i(z))); })},
        {"Sinh", function(sinh)},
        {"Sqrt", function(sqrt)},
        {"Tan", function([](const Number& z) { return over_i(tanh(times_i(z))); })},
        {"Tanh", function(tanh)},
        {"syclone.Angle", define_angle},
    });

}  // namespace

Number operator*(const Number& a, const Number& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/// The divisor is scaled to about one. The quotient does not depend on the scale.
Number operator/(const Number& a, const Number& b) {
  const Value scale = invoke("syclone.StopGradient", {larger_size(b)});
  const Number unit{b.re / scale, b.im / scale};
  const Value squares = unit.re * unit.re + unit.im * unit.im;
  const auto [re, im] = a * Number{unit.re / squares, -unit.im / squares};
  return {re / scale, im / scale};
}

Value magnitude(const Number& z) { return ir::make<Polar>({z.re, z.im}, false); }
Value angle(const Number& z) { return ir::make<Polar>({z.re, z.im}, true); }

/// In halves, as the modulus can overflow where the parts do not.
Number exp(const Number& z) {
  const Value root = of(Fn::exp, z.re * 0.5);
  return {root * of(Fn::cos, z.im) * root, root * of(Fn::sin, z.im) * root};
}

Number log(const Number& z) { return {of(Fn::log, magnitude(z)), angle(z)}; }

}  // namespace syclone::ops::planar
