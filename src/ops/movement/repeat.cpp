#include "ops/movement/repeat.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

struct RepeatElements final : ir::Op {
  explicit RepeatElements(Shape counts) : counts(std::move(counts)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    ir::Type type{operands[0].dtype, operands[0].shape};
    for (std::size_t axis = 0; axis < counts.size(); ++axis)
      type.shape[axis] = type.shape[axis] * counts[axis];
    return type;
  }

  [[nodiscard]] bool only_moves() const override { return true; }

  View lower(Lowering& lowering) const override {
    View from = lowering.input(0);
    View result = lowering.emitter().allocate(from.dtype, lowering.shape());
    View to = result;
    for (auto axis = std::ssize(counts); axis-- > 0;) {
      if (counts[axis] == 1) continue;
      to = split_axis(to, axis, from.shape()[axis]);
      from = split_axis(from, axis, from.shape()[axis]);
    }
    copy(lowering.emitter(), from, to);
    return result;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    Value x = result.input(0);
    for (const std::int64_t axis : all_axes(x.rank())) {
      if (counts[axis] == 1) continue;
      Shape sizes(x.rank() + 1, 1);
      sizes[axis + 1] = counts[axis];
      x = merge(expand(unsqueeze(x, {axis + 1}), x.graph().integers(sizes)), axis, axis + 2);
    }
    return x;
  }

  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    return std::make_shared<RepeatElements>(permute(counts, permutation));
  }

  Shape counts;
};

}  // namespace

Value repeat_elements(Value x, const Shape& counts) {
  return ir::make<RepeatElements>({x}, counts);
}

}  // namespace syclone::ops
