// Ops that read or write elements by index. They differ only in how the axes line up.
#include <algorithm>
#include <array>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/indexed.hpp"
#include "ops/movement/padding.hpp"
#include "ops/movement/portable/gather.hpp"
#include "ops/movement/selection.hpp"

namespace syclone::ops {
namespace {

using ir::Dims;

/// Copies several elements as one, where they are adjacent in the data and share an index tuple.
int widen_units(std::array<Layout, 2>& layouts, std::span<portable::Lookup::Axis> looked_up,
                int width) {
  auto& [data, tuples] = layouts;
  const auto is_even = [](std::int64_t value) { return value % 2 == 0; };
  while (width < vector_bytes && data.strides.back() == 1 && tuples.strides.back() == 0 &&
         is_even(data.shape.back()) && is_even(data.offset) &&
         std::all_of(data.strides.begin(), data.strides.end() - 1, is_even) &&
         std::ranges::all_of(looked_up, is_even, &portable::Lookup::Axis::stride)) {
    std::for_each(data.strides.begin(), data.strides.end() - 1, [](auto& stride) { stride /= 2; });
    for (auto& axis : looked_up) axis.stride /= 2;
    data.offset /= 2;
    data.shape.back() /= 2;
    tuples.shape.back() /= 2;
    width *= 2;
  }
  return width;
}

void gather_portably(Emitter& emit, PendingIndexed gather) {
  auto& layouts = gather.layouts;
  portable::Gather outline{
      .width = widen_units(layouts, gather.lookup.axes, size_of(gather.data.dtype))};
  outline.data_at = Indexer(layouts[0]);
  outline.tuple_at = Indexer(layouts[1]);
  outline.count = static_cast<std::uint32_t>(layouts[0].size());
  emit.launch(
      [=](Binder& bind) {
        portable::Gather kernel = outline;
        kernel.data = bind.read(gather.data);
        kernel.output = bind.write(gather.picked);
        kernel.lookup = bound(gather.lookup, bind, gather.indices);
        return kernel;
      },
      gather.work());
}

struct Gather final : ir::Op {
  explicit Gather(Selection selection) : selection(std::move(selection)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& data = operands[0];
    const ir::Type& indices = operands[1];
    ir::Type type{data.dtype, selection.shape(data, indices)};
    if (data.elements && data.rank() == 1 && selection.looked_up.size() == 1 && indices.elements &&
        all_constant(*indices.elements)) {
      Dims elements;
      for (const std::int64_t index : ir::to_shape(*indices.elements)) {
        const auto size = std::ssize(*data.elements);
        require(-size <= index && index < size, "the index ", index, " is out of range for ", size,
                " elements");
        elements.push_back((*data.elements)[index < 0 ? index + size : index]);
      }
      type.elements = std::move(elements);
    }
    return type;
  }

  [[nodiscard]] bool only_moves() const override { return true; }

  /// One known slice is a view, as where a model takes q, k and v out of one tensor.
  [[nodiscard]] Value simplified(const Values& operands) const override {
    const Value data = operands[0];
    const auto index = operands[1].rank() == 0 ? operands[1].scalar() : std::nullopt;
    if (!index || data.node().is_fixed() || std::ssize(selection.axes) != data.rank() - 1)
      return {};
    const std::int64_t axis = selection.looked_up.front();
    const ir::Dim& size = data.shape()[axis];
    if (!size.is_constant() || std::abs(*index + 0.5) > static_cast<double>(size.value()))
      return {};
    return pick(data, axis, normalize_axis(static_cast<std::int64_t>(*index), size.value()));
  }

  /// Only a choice of slices by a vector has its data's axes.
  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    if (selection.has_tuple_axis || selection.axes.size() != permutation.size()) return nullptr;
    const std::int64_t axis = inverse_permutation(permutation).at(selection.looked_up.front());
    Selection moved{permute(selection.axes, permutation), {axis}};
    for (std::int64_t index = 0; index < std::ssize(permutation); ++index) {
      Selection::AxisPair& pair = moved.axes[index];
      if (pair.indices != (index == axis ? 0 : Selection::AxisPair::none)) return nullptr;
      if (index != axis) pair.data = index;
    }
    return std::make_shared<Gather>(moved);
  }
  [[nodiscard]] bool shares_axes(std::size_t operand) const override { return operand == 0; }

  View lower(Lowering& lowering) const override {
    const View data = lowering.input(0);
    const View indices = lowering.input(1);
    Emitter& emit = lowering.emitter();
    View result = emit.allocate(data.dtype, lowering.shape());
    const PendingIndexed gather(emit, selection, data, indices, result);
    if (!tuned_gather(emit.target(), emit, gather)) gather_portably(emit, gather);
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    // Only decoding has indices of this type.
    require(!p.wanted[1] || p.operand(1).dtype() != DType::uint8,
            "it converts quantised values that depend on what is differentiated");
    return {scatter(selection, Fn::add, zeros_like(p.operand(0)), p.operand(1), p.seed())};
  }

  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    const Value indices = indices_within(padding, selection);
    return gather(selection, padding.operand(0),
                  fill_padding(padding, indices, all_axes(indices.rank()), 0));
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    if (selection.takes_slices() && !batch.batches[0]) {
      const std::int64_t axis = selection.looked_up.front();
      return move_axis(gather(batch.operand(0), batch.batches[1], axis), axis, 0);
    }
    const auto [wide, indices] = select_in_batch(selection, batch);
    return reshape_like(gather(wide, batch.stacked(0), indices),
                        ir::repeat(batch.sample, batch.count));
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Values operands{result.input(0), cast(result.input(1), DType::int64)};
    if (!selection.has_tuple_axis) {
      return ir::standard(selection.takes_slices() ? "Gather" : "GatherElements", operands,
                          result.type(), {{"axis", selection.looked_up.front()}});
    }
    const auto batch_axes =
        std::ranges::count_if(selection.axes, [](const Selection::AxisPair& pair) {
          return pair.data != Selection::AxisPair::none &&
                 pair.indices != Selection::AxisPair::none;
        });
    return ir::standard("GatherND", operands, result.type(),
                        {{"batch_dims", std::int64_t{batch_axes}}});
  }

  Selection selection;
};

Selection select_slices(const Call& call) {
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), call[0].rank());
  Selection selection{{}, {axis}};
  for (const std::int64_t data : all_axes(call[0].rank())) {
    if (data != axis) {
      selection.axes.push_back({.data = data});
    } else {
      for (const std::int64_t indices : all_axes(call[1].rank()))
        selection.axes.push_back({.indices = indices});
    }
  }
  return selection;
}

Selection select_elements(const Call& call) {
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), call[0].rank());
  require(call[0].rank() == call[1].rank(), "the data and the indices must have the same rank");
  Selection selection{{}, {axis}};
  for (const std::int64_t other : all_axes(call[0].rank())) {
    selection.axes.push_back({other == axis ? Selection::AxisPair::none : other, other});
  }
  return selection;
}

Selection select_by_tuples(const Call& call) {
  const std::int64_t batch_axes = call.integer("batch_dims", 0);
  require(0 <= batch_axes && batch_axes < call[1].rank(), "batch_dims is out of range");
  const std::int64_t kept = batch_axes + call[1].shape().back().value();
  require(kept <= call[0].rank(), "indices of shape ", call[1].shape(),
          " do not fit data of shape ", call[0].shape());
  Selection selection{{}, all_axes(kept), true};
  selection.looked_up.erase(selection.looked_up.begin(), selection.looked_up.begin() + batch_axes);
  for (const std::int64_t axis : all_axes(call[1].rank() - 1)) {
    selection.axes.push_back({axis < batch_axes ? axis : Selection::AxisPair::none, axis});
  }
  for (std::int64_t axis = kept; axis < call[0].rank(); ++axis)
    selection.axes.push_back({.data = axis});
  return selection;
}

auto gathering(Selection (*select)(const Call&)) {
  return [select](const Call& call) { return ir::make<Gather>(call.inputs, select(call)); };
}

auto scattering(Selection (*select)(const Call&)) {
  return [select](const Call& call) {
    const std::string reduction = choice(call, "reduction", {"none", "add", "mul", "max", "min"});
    const std::map<std::string, Fn> folds{{"none", Fn::identity},
                                          {"add", Fn::add},
                                          {"mul", Fn::mul},
                                          {"max", Fn::maximum},
                                          {"min", Fn::minimum}};
    return scatter(select(call), folds.at(reduction), call[0], call[1], call[2]);
  };
}

[[maybe_unused]] const bool has_gather_operators = ir::register_operators({
    {"Gather", gathering(select_slices)},
    {"GatherElements", gathering(select_elements)},
    {"GatherND", gathering(select_by_tuples)},
    {"Scatter", scattering(select_elements)},
    {"ScatterElements", scattering(select_elements)},
    {"ScatterND", scattering(select_by_tuples)},
});

}  // namespace

std::pair<Selection, Value> select_in_batch(const Selection& selection, const ir::Batching& batch) {
  constexpr std::int64_t none = Selection::AxisPair::none;
  const bool shares_indices = selection.takes_slices() && !batch.batches[1];
  const Value indices = shares_indices ? batch.operand(1) : batch.stacked(1);
  if (selection.takes_slices() && !shares_indices) {
    // ONNX has no slices for each sample, so their elements are picked.
    const Value data = batch.stacked(0);
    const std::int64_t axis = selection.looked_up.front() + 1;
    const Value list = merge(indices, 1, indices.rank());
    Axes others = ir::past_batch(all_axes(data.rank() - 1));
    std::erase(others, axis);
    const Value sizes = list_of(data.graph(), {shape_of(data, 0, axis), extent(list, 1),
                                               shape_of(data, axis + 1, data.rank())});
    const Value spread = expand(unsqueeze(list, others), sizes);
    return {
        select_elements({data.graph(), ir::exported_opset, {data, spread}, {{"axis", axis}}, 1}),
        spread};
  }
  Selection wide{{{0, shares_indices ? none : 0}},
                 ir::past_batch(selection.looked_up),
                 selection.has_tuple_axis};
  for (const auto& [data, index] : selection.axes)
    wide.axes.push_back(
        {data == none ? none : data + 1, index == none || shares_indices ? index : index + 1});
  return {wide, indices};
}

Value gather(const Selection& selection, Value data, Value indices) {
  return ir::make<Gather>({data, indices}, selection);
}

Value add_slices(Value x, Value indices, Value updates, std::int64_t axis) {
  return scatter(gather(x, indices, axis).as<Gather>()->selection, Fn::add, x, indices, updates);
}

}  // namespace syclone::ops
