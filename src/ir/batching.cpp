#include "ir/batching.hpp"

#include <algorithm>

#include "ir/registry.hpp"

namespace syclone::ir {
namespace {

Value sizes_after(Value first, Value x, std::int64_t start = 0) {
  return invoke("Concat", {first, invoke("Shape", {x}, {{"start", start}})},
                {{"axis", std::int64_t{0}}});
}

Value reshape(Value x, Value sizes) {
  return invoke("Reshape", {x, sizes}, {{"allowzero", std::int64_t{1}}});
}

}  // namespace

Value repeat(Value value, Value count) {
  return invoke("Expand", {value, sizes_after(count, value)});
}

Axes past_batch(Axes axes) {
  for (std::int64_t& axis : axes) ++axis;
  return axes;
}

Value Batching::stacked(std::size_t index) const {
  return batches[index] ? batches[index] : repeat(operand(index), count);
}

Value Batching::aligned(std::size_t index) const {
  const Axes added = past_batch(all_axes(sample.rank() - operand(index).rank()));
  if (added.empty()) return batches[index];
  return invoke("Unsqueeze", {batches[index], sample.graph().integers(added)});
}

Value Batching::shape() const { return sizes_after(count, sample); }

Value Batching::as_it_is() const {
  Values operands = sample.inputs();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (sample.node().op->role(index) == Role::data) operands[index] = stacked(index);
  }
  return sample.graph().add(sample.node().op, operands);
}

Value Batching::by_broadcasting() const {
  Values operands = sample.inputs();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (batches[index]) operands[index] = aligned(index);
  }
  return sample.graph().add(sample.node().op, operands);
}

Value Batching::by_merging() const {
  if (std::ranges::any_of(batches.begin() + 1, batches.end(), &Value::operator bool)) return {};
  Values operands = sample.inputs();
  const Value each = invoke("Shape", {operands[0]}, {{"end", std::int64_t{1}}});
  operands[0] = reshape(batches[0], sizes_after(invoke("Mul", {count, each}), operands[0], 1));
  return reshape(sample.graph().add(sample.node().op, operands), shape());
}

}  // namespace syclone::ir
