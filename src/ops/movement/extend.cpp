#include "ops/movement/extend.hpp"

#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

/// For each position of a padded axis, the one that it repeats.
Value repeated_positions(Border border, Value size, Value before, Value after) {
  const Value positions = iota(size + before + after) - before;
  if (border == Border::edge) return clamp(positions, like(size, 0), size - 1);
  if (border == Border::wrap) return apply(Fn::mod, {positions, size});
  const Value period = (size - 1) * 2;
  const Value folded = apply(Fn::mod, {positions, period});
  return minimum(folded, period - folded);
}

Value extend_by_gathers(Value x, Border border, const Axes& axes, Value amounts) {
  const std::int64_t count = std::ssize(axes);
  for (std::int64_t index = 0; index < count; ++index) {
    const Value before = narrow(amounts, 0, index, index + 1);
    const Value after = narrow(amounts, 0, count + index, count + index + 1);
    if (before.scalar() == 0 && after.scalar() == 0) continue;
    x = gather(x, repeated_positions(border, extent(x, axes[index]), before, after), axes[index]);
  }
  return x;
}

/// Fills `view` along an axis from its first `filled` positions.
void continue_border(Emitter& emit, Border border, const View& view, std::int64_t axis,
                     std::int64_t filled) {
  const auto part = [&](std::int64_t start, std::int64_t count, std::int64_t step = 1) {
    return view.with(view.layout.sliced(axis, start, count, step));
  };
  const std::int64_t size = view.shape()[axis];
  if (border == Border::edge || filled == 1)
    return copy(emit, part(filled - 1, 1), part(filled, size - filled));
  // What is filled stays a whole number of periods, so each copy can double it.
  while (filled < size) {
    const std::int64_t count =
        std::min(size - filled, border == Border::wrap ? filled : filled - 1);
    copy(emit, border == Border::wrap ? part(0, count) : part(filled - 2, count, -1),
         part(filled, count));
    filled += count;
  }
}

/// `extend` by amounts that are known, and not negative.
struct Extend final : ir::Op {
  Extend(Border border, Axes axes, Shape amounts)
      : border(border), axes(std::move(axes)), amounts(std::move(amounts)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    ir::Type type{operands[0].dtype, operands[0].shape};
    for (std::size_t index = 0; index < axes.size(); ++index) {
      ir::Dim& extent = type.shape[axes[index]];
      const std::int64_t added = amounts[index] + amounts[axes.size() + index];
      require(added == 0 || extent != 0, "an empty axis has no elements to pad with");
      extent = extent + added;
    }
    return type;
  }

  [[nodiscard]] bool only_moves() const override { return true; }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View x = lowering.input(0);
    View result = emit.allocate(x.dtype, lowering.shape());
    View filled = result;
    for (std::size_t index = 0; index < axes.size(); ++index)
      filled.layout = filled.layout.sliced(axes[index], amounts[index], x.shape()[axes[index]]);
    copy(emit, x, filled);
    for (std::size_t index = axes.size(); index-- > 0;) {
      const std::int64_t axis = axes[index];
      const std::int64_t size = x.shape()[axis];
      const std::int64_t before = amounts[index];
      filled.layout.offset -= before * filled.layout.strides[axis];
      filled.layout.shape[axis] = result.shape()[axis];
      for (const Layout& side : {filled.layout.sliced(axis, before + size - 1, before + size, -1),
                                 filled.layout.sliced(axis, before, result.shape()[axis] - before)})
        continue_border(emit, border, filled.with(side), axis, size);
    }
    return result;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    return extend_by_gathers(result.input(0), border, axes, result.graph().integers(amounts));
  }

  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    for (std::size_t index = 0; index < axes.size(); ++index) {
      const bool grows = amounts[index] + amounts[axes.size() + index] != 0;
      if (grows && padding.varies(padding.operand(0).shape()[axes[index]])) return {};
    }
    return padding.as_it_is();
  }

  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    return std::make_shared<Extend>(border, permute(inverse_permutation(permutation), axes),
                                    amounts);
  }

  Border border;
  Axes axes;
  Shape amounts;
};

}  // namespace

Value extend(Value x, Border border, const Axes& axes, Value amounts) {
  const ir::Dims known = amounts.type().integers();
  const auto is_plain = [](const ir::Dim& amount) {
    return amount.is_constant() && 0 <= amount.value() && amount.value() <= max_elements;
  };
  return std::ranges::all_of(known, is_plain)
             ? ir::make<Extend>({x}, border, axes, ir::to_shape(known))
             : extend_by_gathers(x, border, axes, amounts);
}

}  // namespace syclone::ops
