// Non-maximum suppression.
#include "ops/nn/suppress.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/sort.hpp"

namespace syclone::ops {

constinit decltype(tuned_suppress) tuned_suppress;

PendingSuppress::PendingSuppress(Lowering& lowering)
    : boxes(dense_input(lowering, 0, DType::float32)),
      scores(dense_input(lowering, 1, DType::float32)),
      limit(dense_input(lowering, 2, DType::int64)),
      max_overlap(dense_input(lowering, 3, DType::float32)),
      kept(lowering.allocate_result()) {
  if (lowering.operands().size() > 4) least_score = dense_input(lowering, 4, DType::float32);
}

SuppressProblem PendingSuppress::operator()(Binder& bind) const {
  return {bind.read(boxes).as<float>(),
          bind.read(scores).as<float>(),
          bind.read(limit).as<std::int64_t>(),
          bind.read(max_overlap).as<float>(),
          least_score ? bind.read(*least_score).as<float>() : nullptr,
          bind.write(kept).as<std::int64_t>(),
          to_int32(scores.shape()[2]),
          to_int32(kept.shape()[2]),
          to_int32(scores.shape()[1])};
}

View PendingSuppress::rank_boxes(Emitter& emit) const {
  const Extents& shape = scores.shape();
  return launch_sort(emit, split_axis(scores, 2, shape[2]), shape, {.descending = true});
}

namespace {

/// Has the operands of `PendingSuppress`, in their order.
struct Suppress final : ir::Op {
  explicit Suppress(std::optional<std::int64_t> limit) : limit(limit) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    ir::Type type{DType::int64, operands[1].shape};
    if (limit) type.shape.back() = min(type.shape.back(), *limit);
    return type;
  }

  [[nodiscard]] bool only_chooses() const override { return true; }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const PendingSuppress pending(lowering);
    if (tuned_suppress(emit.target(), emit, pending)) return pending.kept;
    const Extents& shape = pending.scores.shape();
    const View order = pending.rank_boxes(emit);
    emit.launch([=, rows = static_cast<std::uint32_t>(shape[0] * shape[1])](Binder& bind) {
      return portable::Suppress{pending(bind), bind.read(order).as<std::int32_t>(), rows};
    });
    return pending.kept;
  }

  std::optional<std::int64_t> limit;  ///< The operand, where it is known and shortens the result.
};

Value define_non_max_suppression(const Call& call) {
  const Value scores = input_of_rank(call, 1, 3);
  const Value boxes = reshape_to(call[0], {extent(scores, 0), extent(scores, 2), 4});
  const Value first = narrow(boxes, 2, 0, 2);
  const Value second = narrow(boxes, 2, 2, 4);
  const Value corners = call.flag("center_point_box")
                            ? join({first - second / 2, first + second / 2}, 2)
                            : join({minimum(first, second), maximum(first, second)}, 2);
  const Value limit = call[2] ? call[2] : call.graph.scalar(0, DType::int64);
  Values operands{corners, scores, as_scalar(limit),
                  call[3] ? as_scalar(call[3]) : like(scores, 0)};
  if (call[4]) operands.push_back(as_scalar(call[4]));
  std::optional<std::int64_t> known;
  if (const auto number = limit.scalar(); number && *number < max_elements)
    known = static_cast<std::int64_t>(std::max(*number, 0.0));
  const Value kept = ir::make<Suppress>(operands, known);
  const Value places = find_true(less_equal(like(kept, 0), kept));
  const Value boxes_kept = invoke("GatherND", {kept, swap_last(places)});
  return stack({pick(places, 0, 0), pick(places, 0, 1), boxes_kept}, 1);
}

[[maybe_unused]] const bool has_suppress_operators =
    ir::register_operators({{"NonMaxSuppression", define_non_max_suppression}});

}  // namespace
}  // namespace syclone::ops
