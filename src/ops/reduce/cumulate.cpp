// Running sums and products, and the operators that select by a mask.
#include "ops/reduce/portable/cumulate.hpp"

#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

struct Cumulate final : ir::Op {
  Cumulate(Fn fn, std::int64_t axis, bool exclusive) : fn(fn), axis(axis), exclusive(exclusive) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    const View x = dense_input(lowering, 0);
    View result = lowering.allocate_result();
    const auto length = static_cast<std::int32_t>(x.shape()[axis]);
    const auto inner = static_cast<std::int32_t>(x.layout.strides[axis]);
    const auto lines = static_cast<std::uint32_t>(x.layout.size() / length);
    visit_arithmetic(lowering.type().dtype, [&]<class T>(T) {
      using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
      lowering.emitter().launch([=, fn = fn, exclusive = exclusive](Binder& bind) {
        return portable::Cumulate<Total>{fn,     exclusive, bind.read(x), bind.write(result),
                                         length, inner,     lines};
      });
    });
    return result;
  }

  [[nodiscard]] Value padded(ir::Padding& padding) const override { return padding.as_it_is(); }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const auto sum_onwards = [&](Value terms) {
      return flip(cumulate(Fn::add, flip(terms, axis), axis, exclusive), axis);
    };
    if (fn == Fn::add) return {sum_onwards(p.seed())};
    // The first zero cannot be divided out, so the products are made again without it.
    const Value x = p.operand(0);
    const Value one = like(x, 1);
    const Value is_zero = equal(x, like(x, 0));
    const Value is_first =
        both(is_zero, equal(cumulate(Fn::add, cast(is_zero, x.dtype()), axis), one));
    const Value others = cumulate(fn, select(is_first, one, x), axis, exclusive);
    return {select(is_first, sum_onwards(p.seed() * others),
                   sum_onwards(p.seed() * p.result) / select(is_zero, one, x))};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return ir::make<Cumulate>(batch.batches, fn, axis + 1, exclusive);
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value x = result.input(0);
    if (fn == Fn::add) {
      return ir::standard("CumSum", {x, x.graph().scalar(static_cast<double>(axis), DType::int64)},
                          result.type(), {{"exclusive", std::int64_t{exclusive}}});
    }
    const Value lines = move_axis(x, axis, 0);
    const Value ones = expand(like(x, 1), shape_of(lines, 1, x.rank()));
    const Values results = loop({extent(lines, 0), {ones}, {lines}}, [&](Body&, const Values& in) {
      const Value next = in[0] * in[1];
      return Values{next, exclusive ? in[0] : next};
    });
    return move_axis(results[1], 0, axis);
  }

  Fn fn;
  std::int64_t axis;
  bool exclusive;
};

auto cumulative(Fn fn) {
  return [fn](const Call& call) {
    const std::int64_t axis = ir::fixed_integers(as_scalar(call[1])).front();
    const auto turn = [&](Value x) { return call.flag("reverse") ? flip(x, axis) : x; };
    return turn(cumulate(fn, turn(call[0]), axis, call.flag("exclusive")));
  };
}

Value define_non_zero(const Call& call) {
  const Value x = call[0].rank() == 0 ? flatten(call[0]) : call[0];
  return stack(unravel(compact(cast(flatten(x), DType::boolean)), shape_of(x)), 0);
}

Value define_compress(const Call& call) {
  return gather(call.has("axis") ? call[0] : flatten(call[0]), compact(input_of_rank(call, 1, 1)),
                call.integer("axis", 0));
}

[[maybe_unused]] const bool has_cumulate_operators = ir::register_operators({
    {"Compress", define_compress},
    {"CumProd", cumulative(Fn::mul)},
    {"CumSum", cumulative(Fn::add)},
    {"NonZero", define_non_zero},
});

}  // namespace

Value cumulate(Fn fn, Value x, std::int64_t axis, bool exclusive) {
  return ir::make<Cumulate>({x}, fn, normalize_axis(axis, x.rank()), exclusive);
}

Value compact(Value mask) {
  // False elements all go to a spare place at the end.
  const Value size = extent(mask, 0);
  const Value counts = cumulate(Fn::add, pad_axis(cast(mask, DType::int64), 0, 1, 0), 0);
  const Value places = select(mask, narrow(counts, 0, 0, size), size);
  const Value spread = invoke("ScatterElements", {counts, places, iota(size)});
  return narrow(spread, 0, 0, narrow(counts, 0, size, size + 1));
}

}  // namespace syclone::ops
