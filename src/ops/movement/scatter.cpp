// Writing elements by index.
#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/indexed.hpp"
#include "ops/movement/padding.hpp"
#include "ops/movement/portable/scatter.hpp"
#include "ops/movement/selection.hpp"
#include "ops/reduce/sort.hpp"

namespace syclone::ops {
namespace {

using ir::Dims;

/// Each element's position in row-major order.
Value number_elements(Value x) { return reshape_like(iota(extent(flatten(x), 0)), x); }

/// Gives each row of the data a work-item, which folds its own updates. See portable/scatter.hpp.
void scatter_by_sorting(Emitter& emit, const PendingIndexed& scatter, Fn fn, View table,
                        DType type) {
  const View result = scatter.data;
  const auto& [run, data, tuples] = scatter.runs;
  const View terms = make_dense(emit, scatter.picked, scatter.picked.dtype);
  const bool is_uniform = table.layout.bounds().first == table.layout.bounds().second;
  if (!is_uniform) table = make_dense(emit, table, table.dtype);
  const std::int64_t size = result.layout.size() / run;
  const std::int64_t count = data.size();

  const View rows = emit.allocate(DType::int32, {count, 1});
  const portable::NumberRows numbering{.data_at = Indexer(data),
                                       .tuple_at = Indexer(tuples),
                                       .columns = Divisor(run),
                                       .count = static_cast<std::uint32_t>(count)};
  emit.launch([=](Binder& bind) {
    portable::NumberRows kernel = numbering;
    kernel.lookup = bound(scatter.lookup, bind, scatter.indices);
    kernel.rows = bind.write(rows).as<std::int32_t>();
    return kernel;
  });
  const View order = launch_sort(emit, rows, {count}, {.bound = size});
  const View starts = emit.allocate(DType::int32, {size + 1});
  emit.launch([=](Binder& bind) {
    return portable::FindTerms{bind.read(rows).as<std::int32_t>(),
                               bind.read(order).as<std::int32_t>(),
                               bind.write(starts).as<std::int32_t>(), to_int32(count),
                               static_cast<std::uint32_t>(size + 1)};
  });
  const auto sorted = [=](Binder& bind) {
    return portable::SortedTerms{bind.read(table),
                                 is_uniform,
                                 bind.read(terms),
                                 bind.read(order).as<std::int32_t>(),
                                 bind.read(starts).as<std::int32_t>(),
                                 bind.write(result)};
  };
  const auto elements = static_cast<std::uint32_t>(result.layout.size());
  if (constexpr int width = portable::RunSums::width;
      fn == Fn::add && computes_in_float(type) && run % width == 0) {
    const Divisor runs(run / width);
    const View blocks = emit.allocate(DType::float32, {count / portable::RunSums::block, run});
    const auto block_runs = static_cast<std::uint32_t>(blocks.layout.size() / width);
    if (block_runs > 0) {
      emit.launch([=](Binder& bind) {
        return portable::AddBlocks{bind.read(terms),
                                   bind.read(rows).as<std::int32_t>(),
                                   bind.read(order).as<std::int32_t>(),
                                   bind.write(blocks).as<float>(),
                                   runs,
                                   block_runs};
      });
    }
    emit.launch([=](Binder& bind) {
      return portable::AddRows{sorted(bind), block_runs > 0 ? bind.read(blocks) : Source{}, runs,
                               elements / width};
    });
    return;
  }
  visit_arithmetic(type, [&]<class T>(T) {
    emit.launch([=, columns = Divisor(run)](Binder& bind) {
      return portable::FoldRows<T>{sorted(bind), fn, columns, elements};
    });
  });
}

struct Scatter final : ir::Op {
  Scatter(Selection selection, Fn fn) : selection(std::move(selection)), fn(fn) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const Dims picked = selection.shape(operands[0], operands[1]);
    const ir::Type& updates = operands[2];
    require(updates.dtype == operands[0].dtype &&
                std::ranges::equal(picked, updates.shape,
                                   [](const auto& a, const auto& b) { return !differ(a, b); }),
            "the updates are ", updates.dtype, updates.shape, ": expected ", operands[0].dtype,
            picked);
    return {operands[0].dtype, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View initial = lowering.input(0);
    const View indices = lowering.input(1);
    const View updates = lowering.input(2);
    View result = lowering.allocate_result();
    if (updates.layout.size() == 0) {
      copy(emit, initial, result);
      return result;
    }
    const PendingIndexed pending(emit, selection, result, indices, updates);
    if (tuned_scatter(emit.target(), emit, pending, fn, initial)) return result;

    // Updates can meet only along the axes that the data does not move with. Those come last.
    Axes order = all_axes(updates.layout.rank());
    const auto has_lanes = [&](std::int64_t axis) {
      return selection.axes[axis].data != Selection::AxisPair::none;
    };
    const std::int64_t split =
        std::stable_partition(order.begin(), order.end(), has_lanes) - order.begin();
    const auto lanes = [&](const Layout& layout) {
      return layout.transposed(order).axes(0, split);
    };
    const auto steps = [&](const Layout& layout) {
      return layout.transposed(order).axes(split, layout.rank());
    };
    // A work-item of the portable kernel takes all steps of its lane in turn.
    constexpr std::int64_t many_steps = 64;
    if (emit.target().is_tuned() && steps(updates.layout).size() > many_steps &&
        pending.runs_are_rows()) {
      scatter_by_sorting(emit, pending, fn, initial, lowering.type().dtype);
      return result;
    }
    copy(emit, initial, result);
    const auto layouts = selection.layouts(updates.shape(), result.layout, indices.layout);
    visit_arithmetic(lowering.type().dtype, [&]<class T>(T) {
      const portable::Scatter<T> outline{
          .fn = fn,
          .lookup = pending.lookup,
          .data_at = Indexer(lanes(layouts[0])),
          .tuple_of_lane = Indexer(lanes(layouts[1])),
          .tuple_of_step = Indexer(steps(layouts[1])),
          .update_of_lane = Indexer(lanes(updates.layout)),
          .update_of_step = Indexer(steps(updates.layout)),
          .steps = static_cast<std::uint32_t>(steps(updates.layout).size()),
          .count = static_cast<std::uint32_t>(lanes(updates.layout).size())};
      emit.launch([=](Binder& bind) {
        portable::Scatter<T> kernel = outline;
        kernel.data = bind.write(result);
        kernel.updates = bind.read(updates);
        kernel.lookup = bound(kernel.lookup, bind, indices);
        return kernel;
      });
    });
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value g = p.seed();
    const Value data = p.operand(0);
    const Value updates = p.operand(2);
    const auto picked = [&](Value x) { return gather(selection, x, p.operand(1)); };
    const auto folded = [&](Fn by, Value x, Value terms) {
      return scatter(selection, by, x, p.operand(1), terms);
    };
    if (fn == Fn::add) return {g, {}, picked(g)};
    if (fn == Fn::identity) {
      const Value numbers = number_elements(updates);
      const Value winners = folded(fn, cast(zeros_like(data), DType::int64), numbers);
      return {folded(fn, g, zeros_like(updates)),
              {},
              keep_if(equal(picked(winners), numbers), picked(g))};
    }
    const auto matches = [&](Value x, Value y) { return cast(equal(x, y), g.dtype()); };
    if (fn != Fn::mul) {
      const Value own = matches(data, p.result);
      const Value theirs = matches(updates, picked(p.result));
      const Value share = g / folded(Fn::add, own, theirs);
      return {when(own, share), {}, when(theirs, picked(share))};
    }
    // Zeros are counted, and left out of the product that the others are divided out of.
    const Value is_zero = matches(updates, like(g, 0));
    const Value factors = updates + is_zero;
    const Value other_zeros = picked(folded(Fn::add, zeros_like(data), is_zero)) - is_zero;
    return {
        folded(fn, g, updates),
        {},
        keep_if(equal(other_zeros, like(g, 0)), picked(g * folded(fn, data, factors)) / factors)};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    const auto [wide, indices] = select_in_batch(selection, batch);
    const Value data = batch.stacked(0);
    return scatter(wide, fn, data, indices,
                   reshape_like(batch.stacked(2), gather(wide, data, indices)));
  }

  /// Updates in the padding go to one more slice along each axis, which is then cut off.
  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    const Value data = padding.operand(0);

    const Value indices = indices_within(padding, selection, true);
    Value wider = data;
    for (const std::int64_t each : selection.looked_up) wider = pad_axis(wider, each, 0, 1);
    Value result =
        scatter(selection, fn, wider, fill_padding(padding, indices, all_axes(indices.rank()), -1),
                padding.operand(2));
    for (const std::int64_t each : selection.looked_up)
      result = narrow(result, each, 0, extent(data, each));
    return result;
  }

  /// ONNX Runtime's ScatterND folds repeated indices in no fixed order, so all are ScatterElements.
  [[nodiscard]] Value decompose(Value result) const override {
    const auto write = [&](Value data, Value indices, Value updates, std::int64_t axis) {
      const char* reduction = fn == Fn::identity  ? "none"
                              : fn == Fn::add     ? "add"
                              : fn == Fn::mul     ? "mul"
                              : fn == Fn::maximum ? "max"
                                                  : "min";
      return ir::standard("ScatterElements", {data, indices, updates}, data.type(),
                          {{"axis", axis}, {"reduction", reduction}});
    };
    const Value data = result.input(0);
    const Value indices = cast(result.input(1), DType::int64);
    const Value updates = result.input(2);
    if (selection.has_tuple_axis) {
      const Value places = gather(selection, number_elements(data), indices);
      return reshape_like(write(flatten(data), flatten(places), flatten(updates), 0), data);
    }
    const std::int64_t axis = selection.looked_up.front();
    if (!selection.takes_slices()) return write(data, indices, updates, axis);
    const Value slices = merge(updates, axis, axis + indices.rank());
    return write(data, expand(along(flatten(indices), axis, data.rank()), shape_of(slices)), slices,
                 axis);
  }

  Selection selection;
  Fn fn;
};

}  // namespace

Value scatter(const Selection& selection, Fn fn, Value data, Value indices, Value updates) {
  return ir::make<Scatter>({data, indices, updates}, selection, fn);
}

}  // namespace syclone::ops
