// Finds GELU, norms and centring where a model writes them out.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "device/lowerings.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/nn/rms_norm.hpp"
#include "ops/reduce/statistics.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

using ops::is;

/// Coefficients, the lowest first.
using Cubic = std::array<double, 4>;

/// `value` as a polynomial in `x`, however its sums and products are arranged.
std::optional<Cubic> expand_in(Value x, Value value, int depth = 0) {
  constexpr int max_depth = 6;
  if (value == x) return Cubic{0, 1};
  if (const auto number = value.scalar()) return Cubic{*number};
  const bool divides = is(value, Fn::div) && value.input(1).scalar();
  if (depth == max_depth || !(divides || is(value, Fn::add) || is(value, Fn::mul)))
    return std::nullopt;
  const auto a = expand_in(x, value.input(0), depth + 1);
  auto b = a ? expand_in(x, value.input(1), depth + 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (divides) b->front() = 1 / b->front();
  Cubic result{};
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (is(value, Fn::add)) {
      result[i] = (*a)[i] + (*b)[i];
      continue;
    }
    for (std::size_t j = 0; j < result.size(); ++j) {
      const double term = (*a)[i] * (*b)[j];
      if (i + j < result.size()) {
        result[i + j] += term;
      } else if (term != 0) {
        return std::nullopt;
      }
    }
  }
  return result;
}

/// Whether `value` is this polynomial in `x`, rounded as a model of its type would store it.
bool is_about(Value x, Value value, const Cubic& wanted) {
  const double tolerance = is_half(value.dtype()) ? 4e-3 : 1e-6;
  const auto found = expand_in(x, value);
  return found && std::ranges::equal(*found, wanted, [&](double a, double b) {
           return std::abs(a - b) <= tolerance * b;
         });
}

/// GELU of the x in `x * 0.5 * (1 + f(polynomial(x)))`, given the three factors in any order.
Value as_gelu(std::array<Value, 3> factors) {
  constexpr double slope = gelu_slope / 2;
  std::array order{0, 1, 2};
  do {
    const auto [x, half, gate] =
        std::array{factors.at(order[0]), factors.at(order[1]), factors.at(order[2])};
    if (half.scalar() != 0.5 || !is(gate, Fn::add)) continue;
    const Value curve = gate.input(gate.input(0).scalar() == 1 ? 1 : 0);
    if (!is_about(curve, gate, {1, 1})) continue;
    if (is(curve, Fn::erf) && is_about(x, curve.input(0), {0, std::numbers::sqrt2 / 2}))
      return ops::apply(Fn::gelu, {x});
    if (is(curve, Fn::tanh) && is_about(x, curve.input(0), {0, slope, 0, slope * gelu_cubic}))
      return ops::apply(Fn::gelu_tanh, {x});
  } while (std::ranges::next_permutation(order).found);
  return {};
}

Value recognise_gelu(Value whole) {
  if (!is(whole, Fn::mul)) return {};
  for (const std::size_t side : {0, 1}) {
    const Value inner = whole.input(side);
    if (!is(inner, Fn::mul)) continue;
    const Value gelu = as_gelu({inner.input(0), inner.input(1), whole.input(1 - side)});
    if (gelu && gelu.rank() == whole.rank()) return gelu;
  }
  return {};
}

/// The operand of a mean over the last axis, or null.
Value averaged(Value value) {
  return value && ops::is_mean(value, {value.rank() - 1}) ? value.input(0) : Value();
}

/// A layer norm without scale and bias, for `(x - mean) / sqrt(mean((x - mean)^2) + epsilon)`.
Value recognise_standardizing(Value whole) {
  if (!is(whole, Fn::div) || !is(whole.input(1), Fn::sqrt) || !is(whole.input(1).input(0), Fn::add))
    return {};
  const Value sum = whole.input(1).input(0);
  const std::size_t side = sum.input(0).scalar() ? 0 : 1;
  const auto epsilon = sum.input(side).scalar();
  const Value squares = averaged(sum.input(1 - side));
  if (!epsilon || !squares || !is(squares, Fn::mul) || !is(whole.input(0), Fn::sub)) return {};
  const Value x = whole.input(0).input(0);
  const auto is_centred = [&](Value value) {
    return is(value, Fn::sub) && value.input(0) == x && averaged(value.input(1)) == x;
  };
  if (!is_centred(whole.input(0)) || !std::ranges::all_of(squares.inputs(), is_centred) ||
      x.rank() != whole.rank() || !x.shape().back().is_constant()) {
    return {};
  }
  const auto row = [&](double number) {
    return ops::filled(x.graph(), number, x.dtype(), {x.shape().back().value()});
  };
  return ir::make<ops::Normalize>({x, row(1), row(0)}, ops::Normalize::Kind::layer_norm,
                                  static_cast<float>(*epsilon));
}

/// An RMS norm, for `x / sqrt(mean(x^2) + epsilon) * scale`. It may multiply by the reciprocal.
Value recognise_rms_norm(const Site& site, Value whole) {
  if (!is(whole, Fn::mul)) return {};
  const std::size_t side = whole.input(0).node().is_fixed() ? 0 : 1;
  const Value scale = whole.input(side);
  Value quotient = whole.input(1 - side);
  if (is(quotient, Fn::identity) && site.uses(quotient) == 1) quotient = quotient.input(0);
  const bool divides = is(quotient, Fn::div);
  if (site.uses(quotient) != 1 || !scale.node().is_fixed() || !(divides || is(quotient, Fn::mul)))
    return {};
  const Value x = quotient.input(0);
  Value root = quotient.input(1);
  if (!divides) root = is(root, Fn::div) && root.input(0).scalar() == 1 ? root.input(1) : Value();
  if (!root || !is(root, Fn::sqrt) || !is(root.input(0), Fn::add)) return {};
  const auto epsilon = root.input(0).input(1).scalar();
  const Value squares = averaged(root.input(0).input(0));
  // A 16-bit model may have widened its input once for the squares alone.
  const auto is_x = [&](Value y) {
    return y == x || (is(y, Fn::identity) && y.input(0) == x && y.dtype() == DType::float32);
  };
  if (!epsilon || !squares || !is(squares, Fn::mul) ||
      !std::ranges::all_of(squares.inputs(), is_x) || !ops::computes_in_float(x.dtype()) ||
      x.rank() != whole.rank() || scale.shape() != ir::Dims{x.shape().back()})
    return {};
  return ops::rms_norm(x, scale, static_cast<float>(*epsilon));
}

/// Takes a product or a sum with a vector of weights into the layer norm before it.
Value extend_layer_norm(const Site& site, Value whole) {
  const bool scales = is(whole, Fn::mul);
  if (!scales && !is(whole, Fn::add)) return {};
  for (const std::size_t side : {0, 1}) {
    const Value norm = whole.input(side);
    const Value row = whole.input(1 - side);
    const auto* op = norm.as<ops::Normalize>();
    if (op == nullptr || op->kind != ops::Normalize::Kind::layer_norm || site.uses(norm) != 1 ||
        !row.node().is_fixed() || row.shape() != ir::Dims{norm.shape().back()}) {
      continue;
    }
    return whole.graph().add(norm.node().op,
                             {norm.input(0), scales ? norm.input(1) * row : norm.input(1),
                              scales ? norm.input(2) * row : norm.input(2) + row});
  }
  return {};
}

/// Fused ops have been expanded by now, so a new one must not need that.
Value if_it_has_kernel(Value fused, const Target& target) {
  if (!fused) return fused;
  ir::Operands types;
  for (const Value operand : fused.inputs()) types.push_back(operand.type());
  return has_tuned_lowering(*fused.node().op, {target, fused.dtype(), DType::float32, types})
             ? fused
             : Value();
}

}  // namespace

ir::Graph recognise_functions(const ir::Graph& graph, const Target& target) {
  return rewrite(graph, [&](const Site& site) {
    const Value whole = site.keep();
    if (!ops::computes_in_float(whole.dtype())) return whole;
    Value found = recognise_gelu(whole);
    if (!found) found = if_it_has_kernel(recognise_standardizing(whole), target);
    if (!found) found = if_it_has_kernel(recognise_rms_norm(site, whole), target);
    if (!found) found = extend_layer_norm(site, whole);
    return found ? found : whole;
  });
}

ir::Graph refine_centring(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) {
    const Value whole = site.keep();
    if (!is(whole, Fn::sub) || !is_float(whole.dtype())) return whole;
    const Value x = whole.input(0);
    // The mean may have lost its axes, and got them back.
    Value average = whole.input(1);
    while (ops::is_reshaping(average.node())) average = average.input(0);
    const auto axes = ops::averaged_axes(average);
    const bool centres = axes && average.input(0) == x && average.shape() == whole.input(1).shape();
    return centres && !ops::is_pivoted(x) ? ops::centre(x, *axes) : whole;
  });
}

}  // namespace syclone::passes
