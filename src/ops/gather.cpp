// Ops that look elements up by index. They differ only in how the axes line up.
#include "kernels/portable/gather.hpp"

#include <algorithm>
#include <array>

#include "graph/registry.hpp"
#include "ops/map.hpp"

namespace syclone::ops {
namespace {

using ir::Call;
using ir::Dims;
using ir::Value;

/// For each axis of the result, the axis of the data and of the indices that moves along with it.
struct AxisPair {
  static constexpr std::int64_t none = -1;
  std::int64_t data = none;
  std::int64_t indices = none;
};

/// Copies several elements as one, where they are adjacent in the data and share an index tuple.
int widen(std::array<Layout, 2>& layouts, std::span<portable::Gather::Axis> looked_up, int width) {
  auto& [data, tuples] = layouts;
  const auto is_even = [](std::int64_t value) { return value % 2 == 0; };
  while (width < vector_bytes && data.strides.back() == 1 && tuples.strides.back() == 0 &&
         is_even(data.shape.back()) && is_even(data.offset) &&
         std::all_of(data.strides.begin(), data.strides.end() - 1, is_even) &&
         std::ranges::all_of(looked_up, is_even, &portable::Gather::Axis::stride)) {
    std::for_each(data.strides.begin(), data.strides.end() - 1, [](auto& stride) { stride /= 2; });
    for (auto& axis : looked_up) axis.stride /= 2;
    data.offset /= 2;
    data.shape.back() /= 2;
    tuples.shape.back() /= 2;
    width *= 2;
  }
  return width;
}

struct Gather final : ir::Op {
  /// With `has_tuple_axis`, the last axis of the indices holds one for each looked-up axis.
  Gather(std::vector<AxisPair> axes, Axes looked_up, bool has_tuple_axis)
      : axes(std::move(axes)), looked_up(std::move(looked_up)), has_tuple_axis(has_tuple_axis) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& data = operands[0];
    const ir::Type& indices = operands[1];
    require(!is_float(indices.dtype), "indices must be integers, but are ", indices.dtype);
    ir::Type type{data.dtype, {}};
    for (const AxisPair& pair : axes) {
      const bool paired = pair.indices != AxisPair::none && pair.data != AxisPair::none;
      type.shape.push_back(pair.indices != AxisPair::none ? indices.shape[pair.indices]
                                                          : data.shape[pair.data]);
      require(!paired || !(type.shape.back() - data.shape[pair.data] - 1).is_nonnegative(),
              "indices of shape ", indices.shape, " do not fit data of shape ", data.shape);
    }
    if (data.elements && data.rank() == 1 && indices.elements && all_constant(*indices.elements)) {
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

  ir::View lower(ir::Lowering& lowering) const override {
    const ir::View data = lowering.input(0);
    const ir::View indices = lowering.input(1);
    ir::Emitter& emit = lowering.emitter();
    ir::View result = emit.allocate(data.dtype, lowering.shape());

    std::array<Layout, 2> layouts{Layout{result.shape(), {}, data.layout.offset},
                                  {result.shape(), {}}};
    for (const AxisPair& pair : axes) {
      layouts[0].strides.push_back(pair.data == AxisPair::none ? 0
                                                               : data.layout.strides[pair.data]);
      layouts[1].strides.push_back(
          pair.indices == AxisPair::none ? 0 : indices.layout.strides[pair.indices]);
    }
    merge_axes(layouts);

    portable::Gather outline;
    for (const std::int64_t axis : looked_up) {
      outline.looked_up.at(outline.tuple_length++) = {
          static_cast<std::int32_t>(data.shape()[axis]),
          static_cast<std::int32_t>(data.layout.strides[axis])};
    }
    if (has_tuple_axis)
      outline.tuple_stride = static_cast<std::int32_t>(indices.layout.strides.back());
    outline.width = widen(layouts, outline.looked_up, size_of(data.dtype));
    outline.data_at = Indexer(layouts[0]);
    outline.tuple_at = Indexer(layouts[1]);
    outline.count = static_cast<std::uint32_t>(layouts[0].size());
    outline.fault = emit.fault(concat("an index is out of range for data of shape ", data.shape()));
    emit.launch([=](ir::Binder& bind) {
      portable::Gather kernel = outline;
      kernel.data = bind.read(data);
      kernel.indices = bind.read(indices);
      kernel.output = bind.write(result);
      kernel.fault_flag = bind.fault_flag();
      return kernel;
    });
    return result;
  }

  std::vector<AxisPair> axes;
  Axes looked_up;
  bool has_tuple_axis;
};

Value define_gather(const Call& call) {
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), call[0].rank());
  std::vector<AxisPair> axes;
  for (const std::int64_t data : all_axes(call[0].rank())) {
    if (data != axis) {
      axes.push_back({.data = data});
    } else {
      for (const std::int64_t indices : all_axes(call[1].rank()))
        axes.push_back({.indices = indices});
    }
  }
  return ir::make<Gather>(call.inputs, axes, Axes{axis}, false);
}

Value define_gather_elements(const Call& call) {
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), call[0].rank());
  require(call[0].rank() == call[1].rank(), "the data and the indices must have the same rank");
  std::vector<AxisPair> axes;
  for (const std::int64_t other : all_axes(call[0].rank())) {
    axes.push_back({other == axis ? AxisPair::none : other, other});
  }
  return ir::make<Gather>(call.inputs, axes, Axes{axis}, false);
}

Value define_gather_nd(const Call& call) {
  const std::int64_t batch_axes = call.integer("batch_dims", 0);
  require(0 <= batch_axes && batch_axes < call[1].rank(), "batch_dims is out of range");
  const std::int64_t kept = batch_axes + call[1].shape().back().value();
  require(kept <= call[0].rank(), "indices of shape ", call[1].shape(),
          " do not fit data of shape ", call[0].shape());
  std::vector<AxisPair> axes;
  for (const std::int64_t axis : all_axes(call[1].rank() - 1)) {
    axes.push_back({axis < batch_axes ? axis : AxisPair::none, axis});
  }
  for (std::int64_t axis = kept; axis < call[0].rank(); ++axis) axes.push_back({.data = axis});
  Axes looked_up = all_axes(kept);
  looked_up.erase(looked_up.begin(), looked_up.begin() + batch_axes);
  return ir::make<Gather>(call.inputs, axes, looked_up, true);
}

[[maybe_unused]] const bool registered = ir::register_operators({
    {"Gather", define_gather},
    {"GatherElements", define_gather_elements},
    {"GatherND", define_gather_nd},
});

}  // namespace
}  // namespace syclone::ops
