// The operators that select by a mask.
#include "ops/reduce/compact.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {

constinit decltype(tuned_count_true) tuned_count_true;
constinit decltype(tuned_locate_true) tuned_locate_true;

namespace {

using portable::mask_block;

/// For each block of a mask.
struct CountTrue final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::int32, {ir::ceil_div(product(operands[0].shape), mask_block)}};
  }

  View lower(Lowering& lowering) const override {
    const View mask = dense_input(lowering, 0);
    View result = lowering.allocate_result();
    lowering.emitter().launch([=, target = lowering.emitter().target()](Binder& bind) {
      return tuned_count_true.or_portable(
          target, {bind.read(mask).as<std::uint8_t>(), bind.write(result).as<std::int32_t>(),
                   mask.layout.size(), static_cast<std::uint32_t>(result.layout.size())});
    });
    return result;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value ones = cast(flatten(result.input(0)), DType::int32);
    const Value blocks = (extent(ones, 0) + (mask_block - 1)) / mask_block;
    const Value padded = pad_axis(ones, 0, 0, blocks * mask_block - extent(ones, 0));
    return sum(split_axis(padded, 0, {blocks, mask_block}), {1});
  }
};

/// See `find_true`. Operands: the mask, how many are true before each block, and how many in all.
struct LocateTrue final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::int64, {operands[0].rank(), operands[2].integers().front()}};
  }

  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 2 ? ir::Role::integers : ir::Role::data;
  }

  View lower(Lowering& lowering) const override {
    const View mask = dense_input(lowering, 0);
    const View starts = dense_input(lowering, 1);
    View result = lowering.allocate_result();
    std::array<Divisor, max_rank> extents;
    std::ranges::transform(mask.shape(), extents.begin(),
                           [](std::int64_t size) { return Divisor(size); });
    lowering.emitter().launch([=, target = lowering.emitter().target()](Binder& bind) {
      return tuned_locate_true.or_portable(
          target,
          {bind.read(mask).as<std::uint8_t>(), bind.read(starts).as<std::int32_t>(),
           bind.write(result).as<std::int64_t>(), mask.layout.size(), result.shape()[1], extents,
           to_int32(mask.layout.rank()), static_cast<std::uint32_t>(starts.layout.size())});
    });
    return result;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    return ir::standard("NonZero", {result.input(0)}, result.type());
  }
};

Value define_non_zero(const Call& call) {
  return find_true(cast(call[0].rank() == 0 ? flatten(call[0]) : call[0], DType::boolean));
}

Value define_compress(const Call& call) {
  return gather(call.has("axis") ? call[0] : flatten(call[0]), compact(input_of_rank(call, 1, 1)),
                call.integer("axis", 0));
}

[[maybe_unused]] const bool has_compact_operators =
    ir::register_operators({{"Compress", define_compress}, {"NonZero", define_non_zero}});

}  // namespace

Value find_true(Value mask) {
  require(mask.dtype() == DType::boolean, "the mask is ", mask.dtype(), ": expected bool");
  const Value counts = ir::make<CountTrue>({mask});
  const Value total = cast(reduce(Fn::add, counts, {0}), DType::int64);
  return ir::make<LocateTrue>({mask, cumulate(Fn::add, counts, 0, true), total});
}

}  // namespace syclone::ops
