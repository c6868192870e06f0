// Running sums and products.
#include "ops/build.hpp"
#include "ops/control.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/scan.hpp"

namespace syclone::ops {
namespace {

struct Cumulate final : ir::Op {
  Cumulate(Fn fn, std::int64_t axis, bool exclusive) : fn(fn), axis(axis), exclusive(exclusive) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    const View x = dense_input(lowering, 0, lowering.storage());
    View result = lowering.allocate_result();
    launch_scan(lowering.emitter(), fn, exclusive, x, axis, result);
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

[[maybe_unused]] const bool has_cumulate_operators = ir::register_operators({
    {"CumProd", cumulative(Fn::mul)},
    {"CumSum", cumulative(Fn::add)},
});

}  // namespace

Value cumulate(Fn fn, Value x, std::int64_t axis, bool exclusive) {
  return ir::make<Cumulate>({x}, fn, normalize_axis(axis, x.rank()), exclusive);
}

}  // namespace syclone::ops
