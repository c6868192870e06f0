// Operators that order or rank elements.
#include "ops/reduce/sort.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/portable/sort.hpp"

namespace syclone::ops {
namespace {

/// See `sort_positions`.
struct Sort final : ir::Op {
  explicit Sort(bool descending) : descending(descending) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims keep = operands[1].integers();
    ir::Dims shape(operands[0].shape.begin(), operands[0].shape.end() - 1);
    require(keep.size() == 1 && !(keep.front() - shape.back() - 1).is_nonnegative(), "cannot take ",
            keep, " of ", shape.back(), " elements");
    shape.back() = keep.front();
    return {DType::int32, shape};
  }

  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::data : ir::Role::integers;
  }

  View lower(Lowering& lowering) const override {
    const View keys = dense_input(lowering, 0);
    const Shape shape = lowering.shape();
    return launch_sort(lowering.emitter(), keys, shape, {descending});
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value keys = result.input(0);
    if (keys.shape().back() != 1) return Op::decompose(result);
    const ir::Type pair{.items = {{keys.dtype(), result.shape()}, {DType::int64, result.shape()}}};
    const Value top =
        ir::standard("TopK", {squeeze(keys, {-1}), list_of(keys.graph(), {result.input(1)})}, pair,
                     {{"largest", std::int64_t{descending}}});
    return cast(results_of(top)[1], DType::int32);
  }

  bool descending;
};

std::vector<Value> define_top_k(const Call& call) {
  const std::int64_t axis = call.integer("axis", -1);
  const Value keep = call.opset < 10 ? call.graph.integers({call.get<std::int64_t>("k")}) : call[1];
  const Value x = move_axis(call[0], axis, -1);
  const Value positions = sort_positions(unsqueeze(x, {-1}), keep, call.flag("largest", true));
  return {
      move_axis(invoke("GatherElements", {x, positions}, {{"axis", std::int64_t{-1}}}), -1, axis),
      move_axis(positions, -1, axis)};
}

std::vector<Value> define_unique(const Call& call) {
  const std::int64_t axis = call.integer("axis", 0);
  const Value x = call.has("axis") ? call[0] : flatten(call[0]);
  const Value rows = merge(move_axis(x, axis, 0), 1, x.rank());
  const Value size = extent(rows, 0);
  const Value order = sort_positions(rows, size, false);
  const Value sorted = gather(rows, order, 0);

  const Value ranks = iota(size);
  const Value previous = gather(sorted, maximum(ranks - 1, like(ranks, 0)), 0);
  Value differs = apply(Fn::not_equal, {sorted, previous});
  if (rows.shape().back() != 1)
    differs = cast(reduce(Fn::add, cast(differs, DType::int64), {1}), DType::boolean);
  const Value is_new = either(squeeze(differs, {1}), equal(ranks, like(ranks, 0)));
  const Value starts = compact(is_new);
  const Value groups = extent(starts, 0);

  // Scattering positions by a permutation inverts it.
  const auto place = [](Value values, Value where) {
    return invoke("ScatterElements", {values, where, values});
  };
  Value firsts = gather(order, starts, 0);
  Value counts = narrow(join({starts, size}, 0), 0, 1, groups + 1) - starts;
  Value inverse = place(cumulate(Fn::add, cast(is_new, DType::int64), 0) - 1, order);
  if (!call.flag("sorted", true)) {
    const Value by_appearance = sort_positions(unsqueeze(firsts, {1}), groups, false);
    firsts = gather(firsts, by_appearance, 0);
    counts = gather(counts, by_appearance, 0);
    inverse = gather(place(iota(groups), by_appearance), inverse, 0);
  }
  return {gather(x, firsts, axis), firsts, inverse, counts};
}

[[maybe_unused]] const bool has_sort_operators = ir::register_operators({
    {"TopK", define_top_k},
    {"Unique", define_unique},
});

}  // namespace

constinit decltype(tuned_sort) tuned_sort;

View launch_sort(Emitter& emit, const View& keys, const Shape& shape, const Ordering& ordering) {
  if (const auto tuned = tuned_sort(emit.target(), emit, keys, shape, ordering)) return *tuned;
  const std::int64_t rows = element_count(shape) / shape.back();
  std::optional<View> from;
  visit_arithmetic(keys.dtype, [&]<class T>(T) {
    portable::MergeRuns<T> pass{.span = 1,
                                .length = static_cast<std::int32_t>(keys.shape().end()[-2]),
                                .width = static_cast<std::int32_t>(keys.shape().back()),
                                .keep = static_cast<std::int32_t>(shape.back()),
                                .descending = ordering.descending};
    for (; pass.span < pass.length || !from; pass.span *= 2) {
      pass.count = static_cast<std::uint32_t>(rows * pass.runs(pass.span) * pass.slots(pass.span));
      const View to =
          emit.allocate(DType::int32, {rows, pass.runs(2 * pass.span), pass.slots(2 * pass.span)});
      emit.launch([=](Binder& bind) {
        portable::MergeRuns<T> kernel = pass;
        kernel.keys = bind.read(keys);
        kernel.from = from ? bind.read(*from).as<std::int32_t>() : nullptr;
        kernel.to = bind.write(to).as<std::int32_t>();
        return kernel;
      });
      from = to;
    }
  });
  return from->with(Layout::dense(shape));
}

Value sort_positions(Value keys, Value keep, bool descending) {
  return cast(ir::make<Sort>({keys, keep}, descending), DType::int64);
}

}  // namespace syclone::ops
