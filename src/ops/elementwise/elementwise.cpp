#include "ops/elementwise/elementwise.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include <limits>

#include "ir/registry.hpp"
#include "ops/build.hpp"
#include "ops/complex/parts.hpp"
#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/elementwise/retype.hpp"

namespace syclone::ops {
namespace {

using ir::Call;
using ir::Dim;
using ir::Dims;

Dims broadcast_all(const ir::Operands& operands, Dims shape = {}) {
  for (std::size_t index = 0; index < operands.size(); ++index) {
    shape = ir::broadcast_shapes(shape, operands[index].shape);
  }
  return shape;
}

/// `fn` of tracked integers, as far as the symbols let it be told.
Dim apply_symbolic(Fn fn, const Dim& a, const Dim& b, const Dim& c) {
  if (fn == Fn::select) return a == 0 ? c : differ(a, 0) ? b : Dim::unknown();
  if (a.is_constant() && b.is_constant()) return syclone::apply(fn, a.value(), b.value());
  const auto decided = [](bool yes, bool no) {
    return yes ? Dim(1) : no ? Dim(0) : Dim::unknown();
  };
  switch (fn) {
    case Fn::identity: return a;
    case Fn::neg: return a * -1;
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::maximum: return max(a, b);
    case Fn::minimum: return min(a, b);
    case Fn::equal: return decided(a == b, differ(a, b));
    case Fn::not_equal: return decided(differ(a, b), a == b);
    case Fn::less: return decided((b - a - 1).is_nonnegative(), (a - b).is_nonnegative());
    case Fn::div:
    case Fn::mod:
      if (!a.is_nonnegative() || !(b - 1).is_nonnegative()) return Dim::unknown();
      return fn == Fn::div ? floor_div(a, b) : a - floor_div(a, b) * b;
    default: return Dim::unknown();
  }
}

std::optional<Dims> apply_to_elements(Fn fn, const ir::Operands& operands, const ir::Type& result) {
  if (!ir::is_trackable(result)) return std::nullopt;
  Dims elements(product(result.shape).value());
  for (std::size_t index = 0; index < elements.size(); ++index) {
    std::array<Dim, 3> arguments;
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      const auto& known = operands[operand].elements;
      if (!known || (known->size() != 1 && known->size() != elements.size())) return std::nullopt;
      arguments.at(operand) = (*known)[index % known->size()];
    }
    const Dim value = apply_symbolic(fn, arguments[0], arguments[1], arguments[2]);
    const bool wraps = result.dtype == DType::int32 && value.is_constant();
    elements[index] = wraps ? static_cast<std::int32_t>(value.value()) : value;
  }
  return elements;
}

/// Runs the program under the finer shape of an operand whose reshape is still to be copied, which
/// then need not be. It must lie in runs, as a copy transposes faster.
bool launch_unmerged(Lowering& lowering, const Program& program, DType arithmetic,
                     const View& result) {
  constexpr std::int64_t min_run = 8;
  std::vector<View> inputs;
  std::optional<Extents> finer;
  for (std::size_t index = 0; index < lowering.operands().size(); ++index) {
    const auto unmerged = lowering.unmerged(index);
    if (unmerged && !finer && unmerged->layout.size() == result.layout.size() &&
        unmerged->layout.strides.back() == 1 && unmerged->shape().back() >= min_run) {
      finer = inputs.emplace_back(*unmerged).shape();
    } else {
      const View input = lowering.input(index);
      inputs.push_back(input.with(input.layout.broadcast_to(result.shape())));
    }
  }
  if (!finer) return false;
  const auto refine = [&](View& view) {
    const auto layout = view.shape() == *finer ? view.layout : view.layout.reshaped(*finer);
    if (layout) view.layout = *layout;
    return layout.has_value();
  };
  View output = result;
  if (!refine(output) || !std::ranges::all_of(inputs, refine)) return false;
  launch_map(lowering.emitter(), program, arithmetic, inputs, output);
  return true;
}

View lower_program(Lowering& lowering, const Program& program, DType arithmetic) {
  View result = lowering.place_result();
  if (launch_unmerged(lowering, program, arithmetic, result)) return result;
  std::vector<View> inputs;
  for (std::size_t index = 0; index < lowering.operands().size(); ++index) {
    inputs.push_back(lowering.input(index));
  }
  launch_map(lowering.emitter(), program, arithmetic, inputs, result);
  return result;
}

}  // namespace

ir::Type Elementwise::infer(const ir::Operands& operands) const {
  const DType last = operands[operands.size() - 1].dtype;
  for (std::size_t index = fn == Fn::select ? 1 : 0; index < operands.size(); ++index) {
    require(operands[index].dtype == last, "the operands have different types, ",
            operands[index].dtype, " and ", last);
  }
  ir::Type type{result, broadcast_all(operands)};
  type.elements = apply_to_elements(fn, operands, type);
  return type;
}

View Elementwise::lower(Lowering& lowering) const {
  const auto arity = static_cast<int>(lowering.operands().size());
  return lower_program(lowering, compile(Expression::call(fn, arity)).value(),
                       result == DType::float64 ? result : lowering.operands()[arity - 1].dtype);
}

ir::OpPtr Elementwise::permuted(const Axes& /*permutation*/) const {
  return std::make_shared<Elementwise>(*this);
}

ir::Type Chain::infer(const ir::Operands& operands) const {
  return {result, broadcast_all(operands, Dims(rank, 1))};
}

View Chain::lower(Lowering& lowering) const { return lower_program(lowering, program, arithmetic); }

/// Products count, as gates and scales are those. Squares go on to sums, which keep them wide.
bool Chain::keeps_magnitude() const {
  constexpr std::array mild{Fn::identity, Fn::neg,  Fn::abs,     Fn::add,     Fn::sub,
                            Fn::mul,      Fn::when, Fn::unless,  Fn::maximum, Fn::minimum,
                            Fn::tanh,     Fn::erf,  Fn::sigmoid, Fn::gelu,    Fn::gelu_tanh};
  return std::ranges::all_of(program.steps, [&](const Program::Step& step) {
    const bool shrinks = step.fn == Fn::div && !step.swapped && std::abs(step.constant) >= 1;
    return shrinks || is_comparison(step.fn) ||
           (std::ranges::count(mild, step.fn) != 0 && std::abs(step.constant) <= 8);
  });
}

Value apply(Fn fn, const std::vector<Value>& operands) {
  return ir::make<Elementwise>(operands, fn,
                               is_comparison(fn) ? DType::boolean : operands.back().dtype());
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_complex(x.dtype()) || is_complex(dtype)) return planar::cast(x, dtype);
  if (is_coded(x.dtype())) return cast(decode(x), dtype);
  if (is_coded(dtype)) return encode(x, dtype);
  if (dtype == DType::boolean) return apply(Fn::not_equal, {x, like(x, 0)});
  return ir::make<Elementwise>({x}, Fn::identity, dtype);
}

bool is(Value value, Fn fn) {
  const auto* op = value.as<Elementwise>();
  return op != nullptr && op->fn == fn;
}

namespace {

/// Before opset 7, an attribute said where the second operand's axes begin.
Value second_operand(const Call& call) {
  if (!call.has("axis")) return call[1];
  const std::int64_t after =
      call[0].rank() - normalize_axis(call.integer("axis", 0), call[0].rank()) - call[1].rank();
  return reshape_to(call[1], {shape_of(call[1]),
                              call.graph.integers(Shape(std::max<std::int64_t>(after, 0), 1))});
}

Value is_infinite(const Call& call) {
  const Value x = widen(call[0]);
  const auto matches = [&](const char* flag, double infinity) {
    return equal(
        x, like(x, call.flag(flag, true) ? infinity : std::numeric_limits<double>::quiet_NaN()));
  };
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return either(matches("detect_positive", infinity), matches("detect_negative", -infinity));
}

auto direct(Fn fn) {
  return [fn](const Call& call) {
    return call.has("axis") ? apply(fn, {call[0], second_operand(call)}) : apply(fn, call.inputs);
  };
}

auto reversed(Fn fn) {
  return [fn](const Call& call) { return apply(fn, {second_operand(call), call[0]}); };
}

/// Folds any number of operands.
auto variadic(Fn fn) {
  return [fn](const Call& call) {
    Value result = call[0];
    for (std::size_t index = 1; index < call.inputs.size(); ++index) {
      result = apply(fn, {result, call[index]});
    }
    return result;
  };
}

Value power(const Call& call) {
  const Value base = call[0];
  const auto exponent = call[1].rank() <= base.rank() ? call[1].scalar() : std::nullopt;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  // An integer base with a fractional exponent is computed in floats, and 16 bits do not round an
  // exponent that has more.
  DType type = base.dtype();
  if (is_float(call[1].dtype()) && !is_float(type)) type = DType::float64;
  if (is_half(type) && call[1].dtype() != type) type = DType::float32;
  return retype(apply(Fn::pow, {cast(base, type), cast(second_operand(call), type)}), base.dtype());
}

Value remainder(const Call& call) {
  require(call.flag("fmod") || !is_float(call[0].dtype()), "floats need fmod=1");
  return apply(call.flag("fmod") ? Fn::fmod : Fn::mod, call.inputs);
}

Value sign(const Call& call) {
  const Value x = call[0];
  const Value zero = like(x, 0);
  const Value clipped = select(apply(Fn::less, {zero, x}), like(x, 1), x);
  const Value result = select(apply(Fn::less, {x, zero}), zero - like(x, 1), clipped);
  // Rounding is flat, so no gradient follows the zeros and NaNs that pass through.
  return is_float(x.dtype()) ? apply(Fn::round, {result}) : result;
}

[[maybe_unused]] const bool has_elementwise_operators = ir::register_operators({
    {"Abs", direct(Fn::abs)},
    {"Acos", direct(Fn::acos)},
    {"Acosh", direct(Fn::acosh)},
    {"Asin", direct(Fn::asin)},
    {"Asinh", direct(Fn::asinh)},
    {"Atan", direct(Fn::atan)},
    {"Atanh", direct(Fn::atanh)},
    {"Cosh", direct(Fn::cosh)},
    {"Sinh", direct(Fn::sinh)},
    {"Tan", direct(Fn::tan)},
    {"BitShift",
     [](const Call& call) {
       return apply(choice(call, "direction", {"LEFT", "RIGHT"}) == "LEFT" ? Fn::shift_left
                                                                           : Fn::shift_right,
                    call.inputs);
     }},
    {"BitwiseAnd", direct(Fn::bit_and)},
    {"BitwiseNot", [](const Call& call) { return like(call[0], 0) - like(call[0], 1) - call[0]; }},
    {"BitwiseOr", direct(Fn::bit_or)},
    {"BitwiseXor", direct(Fn::bit_xor)},
    {"IsInf", is_infinite},
    {"Add", direct(Fn::add)},
    {"And", direct(Fn::minimum)},
    {"Ceil", direct(Fn::ceil)},
    {"Cos", direct(Fn::cos)},
    {"Div", direct(Fn::div)},
    {"Equal", direct(Fn::equal)},
    {"Erf",
     [](const Call& call) {
       return cast(apply(Fn::erf, {is_float(call[0].dtype()) ? call[0] : widen(call[0])}),
                   call[0].dtype());
     }},
    {"Exp", direct(Fn::exp)},
    {"Floor", direct(Fn::floor)},
    {"Greater", reversed(Fn::less)},
    {"GreaterOrEqual", reversed(Fn::less_equal)},
    {"IsNaN",
     [](const Call& call) {
       const Value x = is_coded(call[0].dtype()) ? decode(call[0]) : call[0];
       return apply(Fn::not_equal, {x, x});
     }},
    {"Less", direct(Fn::less)},
    {"LessOrEqual", direct(Fn::less_equal)},
    {"Log", direct(Fn::log)},
    {"Mean",
     [](const Call& call) {
       return variadic(Fn::add)(call) / like(call[0], static_cast<double>(call.inputs.size()));
     }},
    {"Mod", remainder},
    {"Mul", direct(Fn::mul)},
    {"Neg", direct(Fn::neg)},
    {"Not", [](const Call& call) { return apply(Fn::equal, {call[0], like(call[0], 0)}); }},
    {"Or", direct(Fn::maximum)},
    {"Pow", power},
    {"Reciprocal", [](const Call& call) { return like(call[0], 1) / call[0]; }},
    {"Round", direct(Fn::round)},
    {"Sigmoid", direct(Fn::sigmoid)},
    {"Sign", sign},
    {"Sin", direct(Fn::sin)},
    {"Sqrt", direct(Fn::sqrt)},
    {"Sub", direct(Fn::sub)},
    {"Sum", variadic(Fn::add)},
    {"Tanh", direct(Fn::tanh)},
    {"Where", direct(Fn::select)},
    {"Xor", direct(Fn::not_equal)},
});

}  // namespace
}  // namespace syclone::ops
