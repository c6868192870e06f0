#include <cmath>
#include <ranges>
#include <vector>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/nn/window.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

/// Whether it is a function of its first operand that never falls.
bool rises(Value value) {
  const auto* op = value.as<ops::Elementwise>();
  if (op == nullptr || value.input(0).rank() != value.rank()) return false;
  if (op->fn == Fn::round) return true;
  if (op->fn == Fn::identity) {
    // A cast to integers wraps around, unless a clamp comes before it, as in quantising.
    const Value x = value.input(0);
    if (is_float(value.dtype())) return true;
    if (!ops::is_byte_integer(value.dtype()) || !ops::is(x, Fn::minimum) ||
        !ops::is(x.input(0), Fn::maximum))
      return false;
    const auto [least, most] = ops::integer_range(value.dtype());
    return x.input(1).scalar() == most && x.input(0).input(1).scalar() == least;
  }
  const auto number = value.inputs().size() == 2 ? value.input(1).scalar() : std::nullopt;
  if (!number || !std::isfinite(*number) || !is_float(value.dtype())) return false;
  return op->fn == Fn::add || op->fn == Fn::sub || op->fn == Fn::maximum || op->fn == Fn::minimum ||
         ((op->fn == Fn::mul || op->fn == Fn::div) && *number > 0);
}

}  // namespace

ir::Graph pool_first(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) -> Value {
    if (!ops::takes_maxima(site.node())) return {};
    std::vector<Value> steps;
    Value x = site.operands()[0];
    for (; site.uses(x) == 1 && rises(x); x = x.input(0)) steps.push_back(x);
    for (; x.dtype() != site.node().type.dtype; steps.pop_back()) x = steps.back();
    Value y = x.graph().add(site.node().op, {x});
    for (const Value step : steps | std::views::reverse) {
      std::vector<Value> operands = step.inputs();
      operands[0] = y;
      y = x.graph().add(step.node().op, operands);
    }
    return y;
  });
}

}  // namespace syclone::passes
