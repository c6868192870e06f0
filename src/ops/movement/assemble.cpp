// Ops that copy their operands into parts of a larger result.
#include <algorithm>
#include <string>

#include "ir/registry.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/extend.hpp"
#include "ops/movement/view.hpp"

namespace syclone::ops {
namespace {

using ir::Call;
using ir::Dims;

struct Concat final : ir::Op {
  explicit Concat(std::int64_t axis) : axis(axis) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& first = operands[0];
    ir::Type type{first.dtype, first.shape};
    type.shape[axis] = 0;
    bool tracked = first.rank() == 1;
    Dims elements;
    for (std::size_t index = 0; index < operands.size(); ++index) {
      const ir::Type& part = operands[index];
      bool fits = part.dtype == first.dtype && part.rank() == first.rank();
      for (std::int64_t other = 0; fits && other < first.rank(); ++other) {
        fits = other == axis || !differ(part.shape[other], first.shape[other]);
      }
      require(fits, "cannot join ", first.dtype, first.shape, " and ", part.dtype, part.shape,
              " along axis ", axis);
      type.shape[axis] = type.shape[axis] + part.shape[axis];
      // One unknown part of a shape does not hide the others.
      tracked = tracked && ir::is_trackable(part) && part.dtype != DType::boolean;
      if (tracked) std::ranges::copy(part.integers(), std::back_inserter(elements));
    }
    if (tracked && ir::is_trackable(type)) type.elements = std::move(elements);
    return type;
  }

  View lower(Lowering& lowering) const override {
    View result = lowering.place_result();
    std::int64_t start = 0;
    for (std::size_t index = 0; index < lowering.operands().size(); ++index) {
      const View part = lowering.input(index);
      const View place = result.with(result.layout.sliced(axis, start, part.shape()[axis]));
      if (lowering.facts(index).destination != place) copy(lowering.emitter(), part, place);
      start += part.shape()[axis];
    }
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    Values parts;
    Value start = p.result.graph().integers({0});
    for (const Value part : p.result.inputs()) {
      const Value end = start + extent(part, axis);
      parts.push_back(narrow(p.seed(), axis, std::exchange(start, end), end));
    }
    return parts;
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    Values parts;
    while (parts.size() < batch.batches.size()) parts.push_back(batch.stacked(parts.size()));
    return join(parts, axis + 1);
  }

  [[nodiscard]] Value decompose(Value result) const override {
    return ir::standard("Concat", result.inputs(), result.type(), {{"axis", axis}});
  }

  /// Only the last part may be padded along the axis.
  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    const Value whole = padding.as_it_is();
    for (const Value part : whole.inputs()) {
      if (padding.varies(whole.shape()[axis] - whole.inputs().back().shape()[axis])) return {};
      for (std::int64_t other = 0; other < whole.rank(); ++other) {
        if (other != axis) padding.assume_equal(part.shape()[other], whole.shape()[other]);
      }
    }
    return whole;
  }

  [[nodiscard]] bool keeps_magnitude() const override { return true; }
  [[nodiscard]] std::optional<std::int64_t> joined_axis() const override { return axis; }

  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    return std::make_shared<Concat>(inverse_permutation(permutation)[axis]);
  }

  std::int64_t axis;
};

/// Operands: the data, the amounts before and then after each of `axes`, and the filler.
/// A negative amount cuts elements off.
struct Pad final : ir::Op {
  explicit Pad(Axes axes) : axes(std::move(axes)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const Dims amounts = operands[1].integers();
    require(amounts.size() == 2 * axes.size(), "expected ", 2 * axes.size(), " pads, but got ",
            amounts.size());
    require(operands[2].dtype == operands[0].dtype, "the value to pad with is ", operands[2].dtype,
            ", but the data is ", operands[0].dtype);
    ir::Type type{operands[0].dtype, operands[0].shape};
    for (std::size_t index = 0; index < axes.size(); ++index) {
      const ir::Dim& before = amounts[index];
      const ir::Dim& after = amounts[axes.size() + index];
      ir::Dim& extent = type.shape[axes[index]];
      ir::check_limits({type.dtype, {extent + min(before, 0) + min(after, 0)}});
      ir::check_limits({type.dtype, {max(before, 0)}});
      extent = extent + before + after;
    }
    return type;
  }

  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 1 ? ir::Role::integers : ir::Role::data;
  }
  [[nodiscard]] bool keeps_magnitude() const override { return true; }

  [[nodiscard]] Value simplified(const Values& operands) const override {
    return operands[1].type().integers() == Dims(2 * axes.size(), 0) ? operands[0] : Value();
  }

  View lower(Lowering& lowering) const override {
    const Shape amounts = ir::to_shape(lowering.operands()[1].integers());
    View x = lowering.input(0);
    Shape before(x.shape().size());
    Shape after(x.shape().size());
    for (std::size_t index = 0; index < axes.size(); ++index) {
      const std::int64_t axis = axes[index];
      before[axis] = std::max<std::int64_t>(amounts[index], 0);
      after[axis] = std::max<std::int64_t>(amounts[axes.size() + index], 0);
      x.layout = x.layout.sliced(axis, before[axis] - amounts[index],
                                 lowering.shape()[axis] - before[axis] - after[axis]);
    }
    return pad(lowering.emitter(), x, before, after, lowering.input(2), lowering.storage());
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value amounts = p.operand(1);
    const Value x = p.operand(0);
    const Value is_filler = ir::make<Pad>({zeros_like(x), amounts, like(x, 1)}, axes);
    return {ir::make<Pad>({p.seed(), -amounts, like(x, 0)}, axes),
            {},
            sum_like(when(is_filler, p.seed()), p.operand(2))};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    if (batch.batches[2]) return {};
    return ir::make<Pad>({batch.batches[0], batch.operand(1), batch.operand(2)},
                         ir::past_batch(axes));
  }

  [[nodiscard]] Value decompose(Value result) const override {
    ir::Graph& graph = result.graph();
    return ir::standard("Pad",
                        {result.input(0), list_of(graph, {result.input(1)}),
                         as_scalar(result.input(2)), graph.integers(axes)},
                        result.type());
  }

  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    return std::make_shared<Pad>(permute(inverse_permutation(permutation), axes));
  }
  [[nodiscard]] bool shares_axes(std::size_t operand) const override { return operand == 0; }

  Axes axes;
};

Value define_pad(const Call& call) {
  const std::string mode = choice(call, "mode", {"constant", "reflect", "edge", "wrap"});
  const Value x = call[0];
  const Value amounts = call.list("pads", 1);
  const Axes axes =
      call[3] ? normalize_axes(call.fixed_list("axes", 3), x.rank()) : all_axes(x.rank());
  if (mode == "constant") {
    const bool has_filler = call[2] && product(call[2].shape()) != 0;
    return ir::make<Pad>(
        {x, amounts, has_filler ? as_scalar(call[2]) : like(x, call.get("value", 0.0F))}, axes);
  }
  const std::int64_t count = std::ssize(axes);
  require(std::ssize(amounts.type().integers()) == 2 * count, "expected ", 2 * count,
          " pads, but got the shape ", amounts.shape());
  return extend(x,
                mode == "edge"   ? Border::edge
                : mode == "wrap" ? Border::wrap
                                 : Border::reflect,
                axes, amounts);
}

Value define_concat(const Call& call) {
  return ir::make<Concat>(call.inputs,
                          normalize_axis(call.get<std::int64_t>("axis"), call[0].rank()));
}

[[maybe_unused]] const bool has_assemble_operators = ir::register_operators({
    {"Concat", define_concat},
    {"Pad", define_pad},
});

}  // namespace
}  // namespace syclone::ops
