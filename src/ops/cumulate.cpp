// Running sums and products, and the operators that select by a mask.
#include "kernels/portable/cumulate.hpp"

#include "ops/build.hpp"
#include "ops/map.hpp"

namespace syclone::ops {
namespace {

struct Cumulate final : ir::Op {
  Cumulate(Fn fn, std::int64_t axis, bool exclusive) : fn(fn), axis(axis), exclusive(exclusive) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }

  ir::View lower(ir::Lowering& lowering) const override {
    const ir::View x = dense_input(lowering, 0);
    ir::View result = lowering.allocate_result();
    const auto length = static_cast<std::int32_t>(x.shape()[axis]);
    const auto inner = static_cast<std::int32_t>(x.layout.strides[axis]);
    const auto lines = static_cast<std::uint32_t>(x.layout.size() / length);
    visit_arithmetic(lowering.type().dtype, [&]<class T>(T) {
      using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
      lowering.emitter().launch([=, fn = fn, exclusive = exclusive](ir::Binder& bind) {
        return portable::Cumulate<Total>{fn,     exclusive, bind.read(x), bind.write(result),
                                         length, inner,     lines};
      });
    });
    return result;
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

[[maybe_unused]] const bool registered = ir::register_operators({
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
