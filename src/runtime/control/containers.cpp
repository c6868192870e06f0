#include "runtime/control/containers.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "ops/elementwise/map.hpp"
#include "runtime/plan/plan.hpp"

namespace syclone::runtime::control {
namespace {

/// Throws `Error` unless the parts fit. `axis` is not negative.
Shape joined_shape(std::span<const Tensor> parts, std::int64_t axis, bool stacks) {
  const Tensor& first = parts.front();
  const auto* verb = stacks ? "stack" : "join";
  std::int64_t length = 0;
  Shape shape = first.shape();
  for (const Tensor& part : parts) {
    if (!stacks && part.shape().size() == shape.size()) shape[axis] = part.shape()[axis];
    require(part.dtype() == first.dtype() && part.shape() == shape, "cannot ", verb, " ",
            first.dtype(), first.shape(), " and ", part.dtype(), part.shape(), " along axis ",
            axis);
    length += stacks ? 1 : shape[axis];
  }
  if (stacks) shape.insert(shape.begin() + axis, 1);
  shape[axis] = length;
  ir::check_limits({first.dtype(), ir::to_dims(shape)});
  return shape;
}

/// For parts that are strided, or that interleave in the result.
void scatter_parts(std::span<const Tensor> parts, const Tensor& whole, std::int64_t axis,
                   bool stacks, Queue& queue, const Placement& placement) {
  PlanBuilder builder(placement.device, queue, placement.device.target(1));
  const auto view_of = [&](const Tensor& tensor) {
    const std::shared_ptr<void> base(std::make_shared<Tensor>(tensor),
                                     tensor.data<std::byte>() - misalignment(tensor.data()));
    return builder.resident({base, tensor.dtype(), layout_of(tensor)});
  };
  const View result = view_of(whole);
  for (std::int64_t start = 0; const Tensor& part : parts) {
    if (part.size() == 0) continue;
    View from = view_of(part.device() == placement.id ? part : copy_to(part, placement.id));
    if (stacks) {
      from.layout.shape.insert(from.layout.shape.begin() + axis, 1);
      from.layout.strides.insert(from.layout.strides.begin() + axis, 0);
    }
    const std::int64_t length = from.shape()[axis];
    ops::copy(builder, from, result.with(result.layout.sliced(axis, start, length)));
    start += length;
  }
  builder.compute(result);
}

}  // namespace

Tensor join(std::span<const Tensor> parts, std::int64_t axis, bool stacks,
            const Placement& placement) {
  const DType dtype = parts.front().dtype();
  axis = normalize_axis(axis, std::ssize(parts.front().shape()) + (stacks ? 1 : 0));
  const Shape shape = joined_shape(parts, axis, stacks);
  Tensor whole(placement.device.allocate(byte_count(dtype, shape)), dtype, shape, placement.id);
  if (whole.size() == 0) return whole;
  const auto queue = placement.device.make_queue(1);
  if (element_count(std::span(shape).first(axis)) > 1 ||
      !std::ranges::all_of(parts, &Tensor::is_dense)) {
    scatter_parts(parts, whole, axis, stacks, *queue, placement);
    return whole;
  }
  for (auto* to = whole.data<std::byte>(); const Tensor& part : parts)
    queue->copy(std::exchange(to, to + part.bytes()), part.data(), part.bytes());
  queue->wait();
  return whole;
}

RunValue run_container(const ir::Container& action, RunValues operands,
                       const Placement& placement) {
  using Kind = ir::Container::Kind;
  if (action.kind == Kind::construct) {
    Sequence items;
    for (const RunValue& operand : operands) items.push_back(tensor_in(operand, placement));
    return SharedSequence(std::move(items));
  }
  operands.resize(3);
  if (action.kind == Kind::has_element)
    return make_number(is_absent(operands[0]) ? 0 : 1, DType::boolean);
  if (action.kind == Kind::get_element) {
    require(!is_absent(operands[0]), "the optional is empty");
    return std::move(operands[0]);
  }
  auto* sequence = std::get_if<SharedSequence>(operands.data());
  require(sequence != nullptr, "expected a sequence, but got a tensor or nothing");
  const std::span<const Tensor> items = sequence->items();
  const auto index = [&](const RunValue& position) {
    return action.index_for(
        is_absent(position) ? std::nullopt : std::optional(read_number(position, placement)),
        std::ssize(items));
  };
  switch (action.kind) {
    case Kind::length: return make_number(std::ssize(items), DType::int64);
    case Kind::at: return Computed{items[index(operands[1])]};
    case Kind::insert:
      sequence->insert(index(operands[2]), tensor_in(operands[1], placement));
      break;
    case Kind::erase: sequence->erase(index(operands[1])); break;
    default:
      require(!items.empty(), "the sequence is empty");
      return Computed{.tensor = join(items, action.axis, action.kind == Kind::stack, placement),
                      .source = Computed::Source::device};
  }
  return std::move(operands[0]);
}

}  // namespace syclone::runtime::control
