// Max, Min and Clip. They run as `maximum` and `minimum`, but differ from those and from each other
// in the gradient at a tie, where each follows its counterpart in PyTorch.
#include <limits>

#include "ops/build.hpp"

namespace syclone::ops {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// An element-wise op that is always replaced by its definition.
template <class Self>
struct Piecewise : ir::FusedOp {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return Elementwise(Fn::maximum, operands[0].dtype).infer(operands);
  }
  [[nodiscard]] ir::OpPtr permuted(const Axes& /*permutation*/) const override {
    return std::make_shared<Self>(static_cast<const Self&>(*this));
  }
  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return batch.by_broadcasting();
  }

 private:
  friend Self;
  Piecewise() = default;
};

/// Equal operands share the gradient, and beside a NaN both get it.
struct Extreme final : Piecewise<Extreme> {
  explicit Extreme(Fn fn) : fn(fn) {}

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    return apply(fn, {operands[0], operands[1]});
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value g = p.seed();
    const auto share = [&](Value own, Value other) {
      const Value loses = fn == Fn::maximum ? less(own, other) : less(other, own);
      return sum_like(select(loses, like(g, 0), select(equal(own, other), g * 0.5, g)), own);
    };
    return {share(p.operand(0), p.operand(1)), share(p.operand(1), p.operand(0))};
  }

  [[nodiscard]] Value decompose(Value result) const override {
    return ir::standard(fn == Fn::maximum ? "Max" : "Min", result.inputs(), result.type());
  }

  Fn fn;
};

/// Operands: the data and its two bounds. At a bound, the data gets all of the gradient.
struct Clip final : Piecewise<Clip> {
  Clip() = default;

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    Value x = operands[0];
    const auto is_open = [](Value bound, double end) {
      return bound.rank() == 0 && bound.scalar() == end;
    };
    if (!is_open(operands[1], -infinity)) x = maximum(x, operands[1]);
    return is_open(operands[2], infinity) ? x : minimum(x, operands[2]);
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value x = p.operand(0);
    const Value low = p.operand(1);
    const Value high = p.operand(2);
    const auto share = [&](Value is_taken, Value operand) {
      return sum_like(keep_if(is_taken, p.seed()), operand);
    };
    return {share(both(less_equal(low, x), less_equal(x, high)), x),
            share(both(less(x, low), less(low, high)), low),
            share(either(less(high, x), less(high, low)), high)};
  }

  /// ONNX's bounds are scalars, which those of a batch are not.
  [[nodiscard]] Value decompose(Value result) const override {
    const Values in = result.inputs();
    if (in[1].rank() == 0 && in[2].rank() == 0) return ir::standard("Clip", in, result.type());
    return expand(in);
  }
};

auto extreme(Fn fn) {
  return [fn](const Call& call) {
    Value result = call[0];
    for (std::size_t index = 1; index < call.inputs.size(); ++index) {
      const Values pair{result, call[index]};
      result = is_float(result.dtype()) ? ir::make<Extreme>(pair, fn) : apply(fn, pair);
    }
    return result;
  };
}

Value define_clip(const Call& call) {
  Value x = call[0];
  if (call.opset < 11) {
    constexpr float largest = std::numeric_limits<float>::max();
    return ir::make<Clip>(
        {x, like(x, call.get("min", -largest)), like(x, call.get("max", largest))});
  }
  if (is_float(x.dtype()))
    return ir::make<Clip>(
        {x, call[1] ? call[1] : like(x, -infinity), call[2] ? call[2] : like(x, infinity)});
  if (call[1]) x = maximum(x, call[1]);
  return call[2] ? minimum(x, call[2]) : x;
}

[[maybe_unused]] const bool has_extremes_operators = ir::register_operators({
    {"Clip", define_clip},
    {"Max", extreme(Fn::maximum)},
    {"Min", extreme(Fn::minimum)},
});

}  // namespace
}  // namespace syclone::ops
