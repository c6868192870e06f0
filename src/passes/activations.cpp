#include "passes/activations.hpp"

#include <cmath>

#include "ops/elementwise/elementwise.hpp"

namespace syclone::passes {
namespace {

/// The x of `fn(x, number)`, if that has one user. Else null.
Value strip(const Site& site, Value value, Fn fn, float number) {
  if (!value || !ops::is(value, fn) || site.uses(value) != 1) return {};
  const auto found = value.input(1).scalar();
  // Exporters write a sixth with varying digits.
  return found && std::abs(*found - number) <= 2e-7 * number ? value.input(0) : Value();
}

/// The activation of `x * gate`.
Activation::Kind read_gate(const Site& site, Value x, Value gate) {
  using Kind = Activation::Kind;
  if (site.uses(x) != 2) return Kind::none;
  if (ops::is(gate, Fn::sigmoid) && gate.input(0) == x && site.uses(gate) == 1) return Kind::silu;
  const Value line = strip(site, strip(site, gate, Fn::minimum, 1), Fn::maximum, 0);
  return strip(site, strip(site, line, Fn::add, 0.5F), Fn::mul, 1.0F / 6) == x ? Kind::hard_swish
                                                                               : Kind::none;
}

std::optional<Activated> read_leaky_relu(const Site& site) {
  const Value test = site.operands()[0];
  const Value x = site.operands()[1];
  const Value leak = site.operands()[2];
  if (!ops::is(test, Fn::less) || test.input(0).scalar() != 0 || test.input(1) != x ||
      !ops::is(leak, Fn::mul) || leak.input(0) != x || site.uses(x) != 3 || site.uses(test) != 1 ||
      site.uses(leak) != 1)
    return std::nullopt;
  const auto slope = leak.input(1).scalar();
  if (!slope) return std::nullopt;
  return Activated{x, {.kind = Activation::Kind::leaky_relu, .slope = static_cast<float>(*slope)}};
}

std::optional<Activated> read_function(const Site& site, Fn fn) {
  using Kind = Activation::Kind;
  if (fn == Fn::select) return read_leaky_relu(site);
  const std::vector<Value>& operands = site.operands();
  for (std::size_t side = 0; side < operands.size(); ++side) {
    const Value x = operands[side];
    const Value other = operands[operands.size() - 1 - side];
    if (const Kind kind = fn == Fn::mul ? read_gate(site, x, other) : Kind::none;
        kind != Kind::none)
      return Activated{x, {kind}};
    if (site.uses(x) != 1) continue;
    if (fn == Fn::sigmoid) return Activated{x, {Kind::sigmoid}};
    if (fn == Fn::gelu) return Activated{x, {Kind::gelu}};
    if (fn == Fn::gelu_tanh) return Activated{x, {Kind::gelu_tanh}};
    const auto bound = other.scalar();
    if ((fn != Fn::maximum && fn != Fn::minimum) || !bound || std::isnan(*bound)) continue;
    Activation clamp{Kind::clamp};
    (fn == Fn::maximum ? clamp.lowest : clamp.highest) = static_cast<float>(*bound);
    return Activated{x, clamp};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Activated> read_activation(const Site& site) {
  const auto* op = site.node().as<ops::Elementwise>();
  const auto found = op != nullptr ? read_function(site, op->fn) : std::nullopt;
  return found && found->x.rank() == site.node().type.rank() ? found : std::nullopt;
}

std::optional<Activation> compose(const Activation& first, const Activation& second) {
  using Kind = Activation::Kind;
  if (first.kind == Kind::none) return second;
  if (first.kind != Kind::clamp || second.kind != Kind::clamp) return std::nullopt;
  return Activation{Kind::clamp, second.clamp(first.lowest), second.clamp(first.highest)};
}

}  // namespace syclone::passes
