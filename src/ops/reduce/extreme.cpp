// Operators that find where the largest or the least element is.
#include "ops/reduce/extreme.hpp"

#include "ops/build.hpp"

namespace syclone::ops {

ir::Type ExtremePosition::infer(const ir::Operands& operands) const {
  ir::Type type{DType::int64, operands[0].shape};
  require(type.shape[axis] != 0, "the axis is empty");
  type.shape[axis] = 1;
  return type;
}

Value ExtremePosition::expand(std::span<const Value> operands) const {
  const Value x = operands[0];
  // Floats hold short axes' positions exactly, and have faster kernels.
  const ir::Dim& length = x.shape()[axis];
  const DType type =
      length.is_constant() && length.value() <= 1 << 24 ? DType::float32 : DType::int64;
  const Value is_extreme = either(equal(x, reduce(fn, x, {axis})), apply(Fn::not_equal, {x, x}));
  const Value other = last ? x.graph().scalar(0, type) : cast(as_scalar(extent(x, axis)) - 1, type);
  const Value candidates = select(is_extreme, cast(positions_along(x, axis), type), other);
  return cast(reduce(last ? Fn::maximum : Fn::minimum, candidates, {axis}), DType::int64);
}

Value ExtremePosition::batched(const ir::Batching& batch) const {
  return ir::make<ExtremePosition>(batch.batches, fn, axis + 1, last);
}

Value ExtremePosition::padded(ir::Padding& padding) const {
  return padding.varies(padding.operand(0).shape()[axis]) ? Value() : padding.as_it_is();
}

ir::OpPtr ExtremePosition::permuted(const Axes& permutation) const {
  return std::make_shared<ExtremePosition>(fn, inverse_permutation(permutation)[axis], last);
}

namespace {

Value extreme_position(Fn fn, Value x, std::int64_t axis, bool last) {
  return ir::make<ExtremePosition>({x}, fn, normalize_axis(axis, x.rank()), last);
}

auto arg_extreme(Fn fn) {
  return [fn](const Call& call) {
    const std::int64_t axis = call.integer("axis", 0);
    const Value position = extreme_position(fn, call[0], axis, call.flag("select_last_index"));
    return call.flag("keepdims", true) ? position : squeeze(position, {axis});
  };
}

Value define_hardmax(const Call& call) {
  const Value given = call[0];
  const std::int64_t axis =
      normalize_axis(call.integer("axis", call.opset < 13 ? 1 : -1), given.rank());
  const Value x = call.opset < 13 ? merge(given, axis, given.rank()) : given;
  return reshape(
      cast(equal(positions_along(x, axis), extreme_position(Fn::maximum, x, axis, false)),
           x.dtype()),
      shape_of(given));
}

[[maybe_unused]] const bool has_extreme_operators = ir::register_operators({
    {"ArgMax", arg_extreme(Fn::maximum)},
    {"ArgMin", arg_extreme(Fn::minimum)},
    {"Hardmax", define_hardmax},
});

}  // namespace
}  // namespace syclone::ops
