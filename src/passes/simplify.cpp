// Passes that replace one node at a time with something that means the same.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise.hpp"
#include "ops/map.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

using ops::is;

/// Whether `value` is `number`, rounded as a model of its type would store it.
bool is_about(Value value, double number) {
  const double tolerance = is_half(value.dtype()) ? 4e-3 : 1e-6;
  return std::abs(value.scalar().value_or(NAN) - number) <= tolerance * number;
}

/// The x of `fn(x, number)` or, as `fn` commutes, of `fn(number, x)`. Null if `value` is neither.
Value operand_beside(Value value, Fn fn, double number) {
  if (!value || !is(value, fn)) return {};
  if (is_about(value.input(1), number)) return value.input(0);
  return is_about(value.input(0), number) ? value.input(1) : Value();
}

/// The x of `1 + erf(x / sqrt(2))`, or null.
Value argument_of_gate(Value gate) {
  const Value erf = operand_beside(gate, Fn::add, 1);
  if (!erf || !is(erf, Fn::erf)) return {};
  const Value scaled = erf.input(0);
  if (is(scaled, Fn::div) && is_about(scaled.input(1), std::numbers::sqrt2)) return scaled.input(0);
  return operand_beside(scaled, Fn::mul, std::numbers::sqrt2 / 2);
}

/// The x of `x * 0.5 * gate(x)`, given three factors in any order, or null.
Value argument_of_gelu(const std::array<Value, 3>& factors) {
  for (const Value gate : factors) {
    const Value x = argument_of_gate(gate);
    if (x && std::ranges::count(factors, x) == 1 && std::ranges::any_of(factors, [&](Value factor) {
          return factor != x && is_about(factor, 0.5);
        })) {
      return x;
    }
  }
  return {};
}

}  // namespace

ir::Graph expand_fused_ops(const ir::Graph& graph, const Target& target) {
  return rewrite(graph, [&](const Site& site) {
    const auto* fused = site.node().as<ir::FusedOp>();
    const bool expands = fused != nullptr && !fused->has_kernel(target, site.node().type.dtype);
    return expands ? fused->expand(site.operands()) : Value();
  });
}

ir::Graph fold_constants(const ir::Graph& graph, const Evaluator& evaluate) {
  return rewrite(graph, [&](const Site& site) {
    const Value value = site.keep();
    const bool folds = value.node().stage == ir::Stage::constant &&
                       value.as<ir::Leaf>() == nullptr && all_constant(value.shape()) &&
                       product(value.shape()).value() <= ir::max_tracked_elements;
    return folds ? value.graph().constant(evaluate(value)) : value;
  });
}

ir::Graph recognise_gelu(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) {
    const Value whole = site.keep();
    if (!is(whole, Fn::mul) || !ops::computes_in_float(whole.dtype())) return whole;
    for (const std::size_t side : {0, 1}) {
      const Value inner = whole.input(side);
      if (!is(inner, Fn::mul)) continue;
      const Value x = argument_of_gelu({inner.input(0), inner.input(1), whole.input(1 - side)});
      if (x && x.rank() == whole.rank()) return ops::apply(Fn::gelu, {x});
    }
    return whole;
  });
}

}  // namespace syclone::passes
