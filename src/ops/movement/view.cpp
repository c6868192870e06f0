#include "ops/movement/view.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/registry.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/padding.hpp"

namespace syclone::ops {
namespace {

using ir::Call;
using ir::Dim;
using ir::Dims;

/// The tracked elements that a view of them shows.
Dims pick_elements(const Dims& elements, const Layout& view) {
  const Indexer at(view);
  Dims picked;
  for (std::int64_t index = 0; index < view.size(); ++index)
    picked.push_back(elements[view.offset + at(index)]);
  return picked;
}

/// Keeps the elements in order under another shape. Copies only what strides cannot express.
struct Reshaping : ViewOp {
  View lower(Lowering& lowering) const override {
    const Extents shape = lowering.shape();
    View view = lowering.input(0);
    if (!view.layout.reshaped(shape)) view = dense_input(lowering, 0);
    return view.with(view.layout.reshaped(shape).value());
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {reshape_like(p.seed(), p.operand(0))};
  }

  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    return reshape_padded(padding);
  }

  static ir::Type reshaped(const ir::Type& x, const Dims& shape) {
    ir::check_limits({x.dtype, shape});
    require(!differ(product(x.shape), product(shape)), "cannot reshape ", x.shape, " to ", shape);
    return {x.dtype, shape, all_constant(shape) ? x.elements : std::nullopt};
  }
};

/// Each axis of the result is the product of a range of the operand's, which may be empty.
struct Regroup final : Reshaping {
  using Ranges = std::vector<std::pair<std::int64_t, std::int64_t>>;
  explicit Regroup(Ranges ranges) : ranges(std::move(ranges)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    Dims shape;
    for (const auto& [first, last] : ranges) {
      shape.push_back(product(std::span(operands[0].shape).subspan(first, last - first)));
    }
    return reshaped(operands[0], shape);
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    Ranges shifted{{0, 1}};
    for (const auto& [first, last] : ranges) shifted.emplace_back(first + 1, last + 1);
    return ir::make<Regroup>(batch.batches, shifted);
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value x = result.input(0);
    std::vector<Sizes> sizes;
    for (const auto& [first, last] : ranges) {
      Value size = first == last ? x.graph().integers({1}) : extent(x, first);
      for (std::int64_t axis = first + 1; axis < last; ++axis) size = size * extent(x, axis);
      sizes.emplace_back(size);
    }
    return reshape_to(x, sizes);
  }

  Ranges ranges;
};

struct Reshape final : Reshaping {
  /// What its list may hold beside sizes.
  enum class Allows : std::uint8_t { nothing, open_size, open_and_copied_sizes };

  explicit Reshape(Allows allows) : allows(allows) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& x = operands[0];
    const Dims wanted = operands[1].integers();
    if (allows == Allows::nothing) return reshaped(x, wanted);
    Dims shape = wanted;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 0 && allows == Allows::open_and_copied_sizes) {
        require(axis < x.shape.size(), "cannot reshape ", x.shape, " to ", wanted);
        shape[axis] = x.shape[axis];
      } else if (!shape[axis].is_constant() && !shape[axis].is_nonnegative()) {
        shape[axis] = Dim::unknown();
      }
    }
    if (const auto open = std::ranges::find(shape, Dim(-1)); open != shape.end()) {
      *open = 1;
      ir::check_limits({x.dtype, shape});
      const Dim others = product(shape);
      require(others != 0, "cannot reshape ", x.shape, " to ", wanted);
      *open = floor_div(product(x.shape), others);
      require(!differ(product(x.shape), product(shape)), "cannot reshape ", x.shape, " to ",
              wanted);
    }
    return reshaped(x, shape);
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return ir::make<Reshape>({batch.batches[0], batch.shape()}, Allows::nothing);
  }

  [[nodiscard]] Value decompose(Value result) const override {
    return ir::standard("Reshape", result.inputs(), result.type(),
                        {{"allowzero", std::int64_t{allows != Allows::open_and_copied_sizes}}});
  }

  Allows allows;
};

struct Expand final : ViewOp {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const auto& known = operands[0].elements;
    ir::Type type{operands[0].dtype,
                  ir::broadcast_shapes(operands[0].shape, operands[1].integers())};
    if (known && known->size() == 1 && ir::is_trackable(type)) {
      type.elements = Dims(product(type.shape).value(), known->front());
    }
    return type;
  }

  View lower(Lowering& lowering) const override {
    const View view = lowering.input(0);
    return view.with(view.layout.broadcast_to(lowering.shape()));
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {sum_like(p.seed(), p.operand(0))};
  }

  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    return padding.by_broadcasting();
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return expand(batch.aligned(0), batch.shape());
  }

  [[nodiscard]] Value decompose(Value result) const override {
    return ir::standard("Expand", result.inputs(), result.type());
  }
};

/// Operands: the data, the starts and the ends, which ONNX's rules clamp.
struct Slice final : ViewOp {
  Slice(Axes axes, Shape steps) : axes(std::move(axes)), steps(std::move(steps)) {}

  struct Range {
    Dim start;
    Dim count;
  };

  [[nodiscard]] std::vector<Range> ranges(const Dims& shape, const ir::Operands& operands) const {
    const Dims starts = operands[1].integers();
    const Dims ends = operands[2].integers();
    require(
        starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
        "starts, ends, axes and steps must have the same length");
    std::vector<Range> result;
    for (std::size_t index = 0; index < axes.size(); ++index) {
      const Dim& extent = shape[axes[index]];
      const std::int64_t step = std::clamp(steps[index], -max_elements, max_elements);
      require(step != 0, "a slice's step is zero");
      const auto place = [&](const Dim& bound, const Dim& lowest, const Dim& highest) -> Dim {
        if ((bound - max_elements).is_nonnegative() && bound.is_nonnegative()) return highest;
        if (bound.is_nonnegative()) return min(bound, highest);
        if (!(bound * -1 - 1).is_nonnegative() && !bound.is_constant()) return Dim::unknown();
        return bound.is_constant() && bound.value() < -max_elements
                   ? min(lowest, highest)
                   : min(max(bound + extent, lowest), highest);
      };
      const Dim last = step > 0 ? extent : extent - 1;
      const Dim start = place(starts[index], 0, last);
      const Dim end = place(ends[index], step > 0 ? 0 : -1, last);
      result.push_back(
          {start, max(ceil_div(step > 0 ? end - start : start - end, std::abs(step)), 0)});
    }
    return result;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& x = operands[0];
    const std::vector<Range> taken = ranges(x.shape, operands);
    ir::Type type{x.dtype, x.shape};
    for (std::size_t index = 0; index < axes.size(); ++index)
      type.shape[axes[index]] = taken[index].count;
    const auto is_known = [](const Range& range) {
      return range.start.is_constant() && range.count.is_constant();
    };
    if (x.elements && std::ranges::all_of(taken, is_known))
      type.elements =
          pick_elements(*x.elements, cut(Layout::dense(ir::to_extents(x.shape)), taken));
    return type;
  }

  [[nodiscard]] Layout cut(Layout layout, const std::vector<Range>& taken) const {
    for (std::size_t index = 0; index < axes.size(); ++index)
      layout = layout.sliced(axes[index], taken[index].start.value(), taken[index].count.value(),
                             steps[index]);
    return layout;
  }

  View lower(Lowering& lowering) const override {
    const View view = lowering.input(0);
    return view.with(cut(view.layout, ranges(lowering.operands()[0].shape, lowering.operands())));
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {unslice(p.seed(), p.operand(1), p.operand(2), axes, steps, shape_of(p.operand(0)))};
  }

  /// A roll along one axis joins two slices. Cutting those has one along several axes copy once.
  [[nodiscard]] Value simplified(const Values& operands) const override {
    const Value x = operands[0];
    const auto joined = x.node().op->joined_axis();
    Values parts = x.inputs();
    const auto is_slice = [](Value part) { return part.as<Slice>() != nullptr; };
    if (!joined || std::ranges::count(axes, *joined) != 0 || x.type().elements ||
        !std::ranges::all_of(parts, is_slice))
      return {};
    for (Value& part : parts) part = slice(part, operands[1], operands[2], axes, steps);
    return join(parts, *joined);
  }

  /// A range that moves from run to run is gathered.
  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    Value x = padding.operand(0);
    ir::Operands operands;
    for (const Value operand : padding.as_it_is().inputs()) operands.push_back(operand.type());
    ir::Graph& graph = x.graph();
    for (std::size_t index = 0; const Range& range : ranges(x.shape(), operands)) {
      const std::int64_t axis = axes[index];
      const Dim start = padding.within_limits(range.start);
      const Dim count = padding.within_limits(range.count);
      if (steps[index++] != 1 || !start.is_evaluable() || !count.is_evaluable()) return {};
      if (!padding.varies(start) && count == range.count) {
        x = narrow(x, axis, graph.sizes({start}), graph.sizes({start + count}));
        continue;
      }
      const Value places = iota(graph.sizes({count})) + padding.actual({start});
      x = gather(x, fill_padding(padding, places, {0}, 0), axis);
    }
    return x;
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return slice(batch.batches[0], batch.operand(1), batch.operand(2), ir::past_batch(axes), steps);
  }

  [[nodiscard]] Value decompose(Value result) const override {
    ir::Graph& graph = result.graph();
    const auto bounds = [&](std::size_t index) { return list_of(graph, {result.input(index)}); };
    return ir::standard(
        "Slice",
        {result.input(0), bounds(1), bounds(2), graph.integers(axes), graph.integers(steps)},
        result.type());
  }

  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    return std::make_shared<Slice>(permute(inverse_permutation(permutation), axes), steps);
  }

  Axes axes;
  Shape steps;
};

/// See `unslice`. It stands beside the views, as it shares a slice's rules.
struct Unslice final : ir::Op {
  explicit Unslice(Slice part) : part(std::move(part)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[3].integers()};
  }
  [[nodiscard]] ir::Role role(std::size_t operand) const override { return part.role(operand); }
  [[nodiscard]] bool only_moves() const override { return true; }

  [[nodiscard]] bool has_unit_steps() const {
    return std::ranges::count(part.steps, 1) == std::ssize(part.steps);
  }

  [[nodiscard]] Value simplified(const Values& operands) const override {
    return has_unit_steps() && operands[0].shape() == operands[3].type().integers() ? operands[0]
                                                                                    : Value();
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View x = lowering.input(0);
    View result = emit.allocate(x.dtype, lowering.shape());
    if (x.layout.size() < result.layout.size()) copy(emit, zero(emit, x.dtype), result);
    const auto taken = part.ranges(lowering.type().shape, lowering.operands());
    copy(emit, x, result.with(part.cut(result.layout, taken)));
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {slice(p.seed(), p.operand(1), p.operand(2), part.axes, part.steps)};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return unslice(batch.batches[0], batch.operand(1), batch.operand(2), ir::past_batch(part.axes),
                   part.steps, batch.shape());
  }

  [[nodiscard]] Value decompose(Value result) const override {
    Value x = result.input(0);
    for (std::int64_t index = 0; index < std::ssize(part.axes); ++index) {
      const auto entry = [&](std::size_t list, std::int64_t at) {
        return narrow(list_of(x.graph(), {result.input(list)}), 0, at, at + 1);
      };
      const std::int64_t axis = part.axes[index];
      const Value size = entry(3, axis);
      const Value places =
          slice(iota(size), entry(1, index), entry(2, index), {0}, {part.steps[index]});
      // What the slice leaves out comes from a zero at the end.
      const Value sources =
          invoke("ScatterElements", {expand(extent(x, axis), size), places, iota(extent(x, axis))});
      x = gather(pad_axis(x, axis, 0, 1), sources, axis);
    }
    return x;
  }

  Slice part;
};

struct ShapeOf final : ir::Op {
  ShapeOf(std::int64_t first, std::int64_t last) : first(first), last(last) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const Dims& shape = operands[0].shape;
    return {DType::int64, {last - first}, Dims(shape.begin() + first, shape.begin() + last)};
  }
  [[nodiscard]] ir::Role role(std::size_t /*operand*/) const override { return ir::Role::shape; }

  [[nodiscard]] Value decompose(Value result) const override {
    return ir::standard("Shape", result.inputs(), result.type(), {{"start", first}, {"end", last}});
  }

  std::int64_t first;
  std::int64_t last;
};

}  // namespace

ir::Type Transpose::infer(const ir::Operands& operands) const {
  const ir::Type& x = operands[0];
  ir::Type type{x.dtype, permute(x.shape, permutation)};
  if (x.elements)
    type.elements =
        pick_elements(*x.elements, Layout::dense(ir::to_extents(x.shape)).transposed(permutation));
  return type;
}

View Transpose::lower(Lowering& lowering) const {
  const View view = lowering.input(0);
  return view.with(view.layout.transposed(permutation));
}

Values Transpose::gradients(const Pullback& p) const {
  return {transpose(p.seed(), inverse_permutation(permutation))};
}

Value Transpose::decompose(Value result) const {
  return ir::standard("Transpose", result.inputs(), result.type(), {{"perm", permutation}});
}

Axes normalize_axes(Axes axes, std::int64_t rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = normalize_axis(*axis, rank);
    require(std::find(axes.begin(), axis, *axis) == axis, "axis ", *axis, " is named twice");
  }
  return axes;
}

Value transpose(Value x, const Axes& permutation) {
  require(std::ranges::is_permutation(permutation, all_axes(x.rank())), permutation,
          " is not a permutation of ", x.rank(), " axes");
  const auto* earlier = x.as<Transpose>();
  const Value source = earlier != nullptr ? x.input(0) : x;
  const Axes whole = earlier != nullptr ? permute(earlier->permutation, permutation) : permutation;
  return std::ranges::is_sorted(whole) ? source : ir::make<Transpose>({source}, whole);
}

Value move_axis(Value x, std::int64_t from, std::int64_t to) {
  Axes order = all_axes(x.rank());
  const std::int64_t axis = normalize_axis(from, x.rank());
  order.erase(order.begin() + axis);
  order.insert(order.begin() + normalize_axis(to, x.rank()), axis);
  return transpose(x, order);
}

Value unsqueeze(Value x, const Axes& axes) {
  if (axes.empty()) return x;
  const std::int64_t rank = x.rank() + std::ssize(axes);
  const Axes added = normalize_axes(axes, rank);
  Regroup::Ranges ranges;
  for (std::int64_t axis = 0, next = 0; axis < rank; ++axis) {
    const std::int64_t first = next;
    if (std::ranges::count(added, axis) == 0) ++next;
    ranges.emplace_back(first, next);
  }
  return ir::make<Regroup>({x}, ranges);
}

Value squeeze(Value x, const Axes& axes) {
  const Axes removed = normalize_axes(axes, x.rank());
  Regroup::Ranges ranges;
  for (const std::int64_t axis : all_axes(x.rank())) {
    if (std::ranges::count(removed, axis) == 0) ranges.emplace_back(axis, axis + 1);
  }
  return ir::make<Regroup>({x}, ranges);
}

Value raise_rank(Value x, std::int64_t rank) { return unsqueeze(x, all_axes(rank - x.rank())); }

Value merge(Value x, std::int64_t first, std::int64_t last) {
  if (last == first + 1) return x;
  Regroup::Ranges ranges;
  for (std::int64_t axis = 0; axis < first; ++axis) ranges.emplace_back(axis, axis + 1);
  ranges.emplace_back(first, last);
  for (std::int64_t axis = last; axis < x.rank(); ++axis) ranges.emplace_back(axis, axis + 1);
  return ir::make<Regroup>({x}, ranges);
}

bool is_reshaping(const ir::Node& node) { return node.as<Reshaping>() != nullptr; }
bool is_expansion(const ir::Node& node) { return node.as<Expand>() != nullptr; }

Value reshape(Value x, Value shape) {
  return ir::make<Reshape>({x, shape}, Reshape::Allows::open_size);
}

Value reshape_like(Value x, Value model) {
  while (is_reshaping(x.node())) x = x.input(0);
  if (x.shape() == model.shape()) return x;
  return ir::make<Reshape>({x, shape_of(model)}, Reshape::Allows::nothing);
}

bool can_reshape_to(const Dims& shape) { return std::ranges::all_of(shape, &Dim::is_evaluable); }

Value reshape_exactly(Value x, const Dims& shape) {
  while (x.shape() != shape && is_reshaping(x.node())) x = x.input(0);
  if (x.shape() == shape) return x;
  require(can_reshape_to(shape), "internal error: the shape ", shape, " depends on a run");
  return ir::make<Reshape>({x, x.graph().sizes(shape)}, Reshape::Allows::nothing);
}

Value expand(Value x, Value shape) { return ir::make<Expand>({x, shape}); }

Value slice(Value x, Value starts, Value ends, const Axes& axes, const Shape& steps) {
  return ir::make<Slice>({x, starts, ends}, normalize_axes(axes, x.rank()), steps);
}

Value unslice(Value x, Value starts, Value ends, const Axes& axes, const Shape& steps,
              Value shape) {
  return ir::make<Unslice>({x, starts, ends, shape}, Slice(axes, steps));
}

Value join_unslices(const Values& terms) {
  std::map<std::int64_t, Value> parts;
  const Unslice* first = terms.front().as<Unslice>();
  for (const Value term : terms) {
    const auto* op = term.as<Unslice>();
    if (op == nullptr || op->part.axes.size() != 1 || op->part.axes != first->part.axes ||
        !op->has_unit_steps() || term.shape() != terms.front().shape())
      return {};
    ir::Operands operands;
    for (const Value operand : term.inputs()) operands.push_back(operand.type());
    const Dim start = op->part.ranges(term.shape(), operands).front().start;
    if (!start.is_constant() || !parts.emplace(start.value(), term.input(0)).second) return {};
  }
  const std::int64_t axis = first->part.axes.front();
  Dim end = 0;
  Values ordered;
  for (const auto& [start, part] : parts) {
    if (end != start) return {};
    end = end + part.shape()[axis];
    ordered.push_back(part);
  }
  if (end != terms.front().shape()[axis]) return {};
  const Value whole = join(ordered, axis);
  return whole.shape() == terms.front().shape() ? whole : Value();
}

Value shape_of(Value x, std::int64_t first, std::int64_t last) {
  return ir::make<ShapeOf>({x}, first, last);
}

namespace {

Value define_flatten(const Call& call) {
  const std::int64_t rank = call[0].rank();
  const std::int64_t wanted = call.integer("axis", 1);
  const std::int64_t axis = wanted == rank ? rank : normalize_axis(wanted, rank);
  return ir::make<Regroup>({call[0]}, Regroup::Ranges{{0, axis}, {axis, rank}});
}

Value define_squeeze(const Call& call) {
  if (call.list("axes", 1)) return squeeze(call[0], call.fixed_list("axes", 1));
  Axes axes = all_axes(call[0].rank());
  std::erase_if(axes, [&](std::int64_t axis) { return call[0].shape()[axis].value() != 1; });
  return squeeze(call[0], axes);
}

Value define_transpose(const Call& call) {
  Axes reversed = all_axes(call[0].rank());
  std::ranges::reverse(reversed);
  return transpose(call[0], call.get("perm", reversed));
}

Value define_slice(const Call& call) {
  const Value starts = call.list("starts", 1);
  const auto count = std::ssize(starts.type().integers());
  return slice(call[0], starts, call.list("ends", 2),
               call.list("axes", 3) ? call.fixed_list("axes", 3) : all_axes(count),
               call[4] ? call.fixed_list("steps", 4) : Shape(count, 1));
}

std::vector<Value> define_split(const Call& call) {
  const Value x = call[0];
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
  const auto parts = static_cast<std::int64_t>(call.output_count);
  const Value sizes = call.list("split", 1);
  if (sizes) {
    const Dims lengths = sizes.type().integers();
    Dim total = 0;
    for (const Dim& length : lengths) total = total + length;
    require(std::ssize(lengths) == parts && !differ(total, x.shape()[axis]), "cannot split ",
            x.shape()[axis], " elements into ", parts, " parts of the sizes ", lengths);
  }
  const auto vector = [&](std::int64_t value) { return call.graph.integers({value}); };
  const Value even = (shape_of(x, axis, axis + 1) + vector(parts - 1)) / vector(parts);
  std::vector<Value> outputs;
  Value start = vector(0);
  for (std::int64_t part = 0; part < parts; ++part) {
    const Value end =
        start + (sizes ? slice(sizes, vector(part), vector(part + 1), {0}, {1}) : even);
    outputs.push_back(slice(x, start, end, {axis}, {1}));
    start = end;
  }
  return outputs;
}

Value define_shape(const Call& call) {
  const std::int64_t rank = call[0].rank();
  const auto place = [rank](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t first = place(call.integer("start", 0));
  return shape_of(call[0], first, std::max(first, place(call.integer("end", rank))));
}

[[maybe_unused]] const bool has_view_operators = ir::register_operators({

    {"Expand", [](const Call& call) { return expand(call[0], call[1]); }},
    {"Flatten", define_flatten},

    {"Reshape",
     [](const Call& call) {
       return ir::make<Reshape>(call.inputs, call.flag("allowzero")
                                                 ? Reshape::Allows::open_size
                                                 : Reshape::Allows::open_and_copied_sizes);
     }},
    {"Shape", define_shape},
    {"Size",
     [](const Call& call) { return squeeze(shape_of(merge(call[0], 0, call[0].rank())), {0}); }},
    {"Slice", define_slice},
    {"Split", define_split},
    {"Squeeze", define_squeeze},
    {"Transpose", define_transpose},
    {"Unsqueeze", [](const Call& call) { return unsqueeze(call[0], call.fixed_list("axes", 1)); }},
});

}  // namespace
}  // namespace syclone::ops
