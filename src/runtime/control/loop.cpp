#include "runtime/control/loop.hpp"

#include <algorithm>
#include <iterator>
#include <limits>

#include "core/error.hpp"
#include "core/interrupt.hpp"
#include "ops/trace.hpp"
#include "runtime/control/containers.hpp"

namespace syclone::runtime::control {
namespace {

/// Hands out the slices of a tensor along its first axis, as views.
class Scanned {
 public:
  Scanned(const RunValue& value, const Placement& placement)
      : whole_(std::make_shared<Tensor>(tensor_in(value, placement))) {
    require(!whole_->shape().empty(), "it cannot scan a scalar");
    const auto* computed = std::get_if<Computed>(&value);
    if (computed != nullptr && computed->expected && computed->expected->rank() > 0) {
      const ir::Dims& shape = computed->expected->shape;
      expected_ = std::make_shared<const ir::Type>(
          ir::Type{whole_->dtype(), {shape.begin() + 1, shape.end()}});
    }
  }

  [[nodiscard]] std::int64_t length() const { return whole_->shape().front(); }
  [[nodiscard]] DType dtype() const { return whole_->dtype(); }
  [[nodiscard]] Shape slice_shape() const {
    return {whole_->shape().begin() + 1, whole_->shape().end()};
  }

  [[nodiscard]] RunValue slice(std::int64_t index) const {
    const Strides& strides = whole_->strides();
    const std::int64_t offset = whole_->size() == 0 ? 0 : index * strides[0] * size_of(dtype());
    return Computed{{{whole_, whole_->data<std::byte>() + offset},
                     dtype(),
                     slice_shape(),
                     whole_->device(),
                     {strides.begin() + 1, strides.end()}},
                    expected_};
  }

 private:
  std::shared_ptr<Tensor> whole_;
  std::shared_ptr<const ir::Type> expected_;
};

/// Collects what the steps give for one stacked output.
class Stacked {
 public:
  void add(const RunValue& value, const Placement& placement) {
    parts_.push_back(tensor_in(value, placement));
    if (const auto* computed = std::get_if<Computed>(&value)) expected_ = computed->expected;
  }

  /// After one step or more.
  [[nodiscard]] RunValue finish(const Placement& placement) const {
    ir::Type type = expected_ ? ir::Type{expected_->dtype, expected_->shape}
                              : ir::Type{parts_[0].dtype(), ir::to_dims(parts_[0].shape())};
    type.shape.insert(type.shape.begin(), ir::Dim::unknown());
    return Computed{join(parts_, 0, true, placement), std::make_shared<const ir::Type>(type),
                    Computed::Source::device};
  }

 private:
  Sequence parts_;
  std::shared_ptr<const ir::Type> expected_;
};

/// The types that a first step would give to the stacked outputs, found by tracing the body for the
/// shapes at hand. Where that tells nothing, what the model declares stands in.
std::vector<ir::Type> types_without_steps(const ir::Loop& loop, std::span<const RunValue> carried,
                                          std::span<const Scanned> scanned,
                                          std::span<const RunValue> captured,
                                          const Placement& placement) {
  std::vector<ir::Type> types = loop.declared;
  if (types.empty()) return types;
  ir::Graph graph;
  Fixed::Copies copies;
  const auto input = [&](DType dtype, const Shape& shape) {
    return graph.add_input({"", dtype, {}}, ir::to_dims(shape));
  };
  const auto stand_in = [&](const RunValue& value, bool is_captured) -> ir::Traced {
    if (is_absent(value)) return {};
    if (const auto* fixed = std::get_if<FixedPtr>(&value))
      return (*fixed)->copy_into(graph, copies);
    if (const auto* sequence = std::get_if<SharedSequence>(&value)) {
      ir::Values items;
      for (const Tensor& item : sequence->items())
        items.push_back(input(item.dtype(), item.shape()));
      return items;
    }
    const Tensor& tensor = tensor_in(value, placement);
    const bool may_hold_sizes = is_captured && is_small(tensor) && !is_float(tensor.dtype());
    return may_hold_sizes ? graph.constant(on_host(tensor)) : input(tensor.dtype(), tensor.shape());
  };
  std::vector<ir::Traced> arguments{input(DType::int64, {}), input(DType::boolean, {})};
  for (const RunValue& value : carried) arguments.push_back(stand_in(value, false));
  for (const Scanned& each : scanned)
    arguments.emplace_back(input(each.dtype(), each.slice_shape()));
  for (const RunValue& value : captured) arguments.push_back(stand_in(value, true));

  std::vector<ir::Traced> outputs;
  try {
    outputs = ops::Tracer(graph, ops::Tracer::ControlFlow::as_ops).trace(*loop.body, arguments);
  } catch (const Error&) {
    return types;  // A body that does not run need not fit these shapes.
  }
  for (auto output = outputs.end() - std::ssize(types); ir::Type& type : types) {
    const ir::Value traced = ir::tensor_in(*output++);
    const bool is_declared = type.rank() == traced.rank();
    type.dtype = traced.dtype();
    type.shape.resize(traced.rank());
    for (std::size_t axis = 0; const ir::Dim& size : traced.shape()) {
      if (size.is_constant() || !is_declared) type.shape[axis] = size.is_constant() ? size : 0;
      ++axis;
    }
  }
  return types;
}

}  // namespace

RunValues run_loop(const ir::Loop& loop, RunValues operands,
                   const std::function<RunValues(RunValues)>& run_body,
                   const Placement& placement) {
  const std::span<RunValue> given = std::span(operands).subspan(ir::Loop::first_carried);
  const std::span<const RunValue> captured = given.subspan(loop.carried + loop.scanned);
  std::vector<Scanned> scanned;
  for (const RunValue& value : given.subspan(loop.carried, loop.scanned))
    scanned.emplace_back(value, placement);

  const bool has_count = !is_absent(operands[0]);
  const bool has_condition = !is_absent(operands[1]);
  const bool heeds_condition =
      loop.body->outputs.front() != ir::omitted && (has_condition || !has_count);
  std::int64_t count = std::numeric_limits<std::int64_t>::max();
  if (has_count) {
    count = std::max<std::int64_t>(read_number(operands[0], placement), 0);
  } else if (!scanned.empty()) {
    count = scanned.front().length();
  }
  for (const Scanned& each : scanned)
    require(each.length() == count, "the inputs to scan differ in length");

  // The condition, and then the carried values.
  RunValues state{has_condition ? operands[1] : make_number(1, DType::boolean)};
  for (RunValue& value : given.first(loop.carried)) state.push_back(std::exchange(value, {}));
  std::vector<Stacked> stacked(loop.declared.size());
  std::int64_t step = 0;
  for (;; ++step) {
    for (RunValue& value : state) value = as_varying(std::move(value), placement);
    if (step >= count || (heeds_condition && read_number(state.front(), placement) == 0)) break;
    RunValues arguments;
    arguments.reserve(operands.size());
    arguments.push_back(make_number(step, DType::int64));
    std::ranges::move(state, std::back_inserter(arguments));
    for (const Scanned& each : scanned) arguments.push_back(each.slice(step));
    arguments.insert(arguments.end(), captured.begin(), captured.end());
    state = run_body(std::move(arguments));
    for (std::size_t index = 1 + loop.carried; Stacked& each : stacked)
      each.add(state[index++], placement);
    state.resize(1 + loop.carried);
    poll_interrupt();
  }

  state.erase(state.begin());
  if (step > 0) {
    for (const Stacked& each : stacked) state.push_back(each.finish(placement));
    return state;
  }
  for (ir::Type& type : types_without_steps(loop, state, scanned, captured, placement)) {
    type.shape.insert(type.shape.begin(), 0);
    state.emplace_back(Computed{Tensor::empty(type.dtype, ir::to_shape(type.shape))});
  }
  return state;
}

}  // namespace syclone::runtime::control
