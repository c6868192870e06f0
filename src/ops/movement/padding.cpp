#include "ops/movement/padding.hpp"

#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/portable/padding.hpp"

namespace syclone::ops {
namespace {

/// Operands: the data, the actual shapes of that and of the result, and the result's padded shape.
struct Repad final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[2].integers()};
  }

  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 2 ? ir::Role::integers : ir::Role::data;
  }

  [[nodiscard]] bool only_moves() const override { return true; }

  View lower(Lowering& lowering) const override {
    const View x = lowering.input(0);
    const View sizes = lowering.input(1);
    View result = lowering.emitter().allocate(x.dtype, lowering.shape());
    portable::Repad outline{.input_rank = to_int32(x.layout.rank()),
                            .output_rank = to_int32(result.layout.rank()),
                            .width = size_of(x.dtype),
                            .count = static_cast<std::uint32_t>(result.layout.size())};
    std::ranges::transform(x.layout.strides, outline.input_strides.begin(), to_int32);
    std::ranges::transform(result.shape(), outline.output_extents.begin(),
                           [](std::int64_t extent) { return Divisor(extent); });
    lowering.emitter().launch([=](Binder& bind) {
      portable::Repad kernel = outline;
      kernel.input = bind.read(x);
      kernel.sizes = bind.read(sizes).as<std::int64_t>();
      kernel.output = bind.write(result);
      return kernel;
    });
    return result;
  }
};

/// See `append`.
struct Append final : ir::Op {
  explicit Append(std::int64_t axis) : axis(axis) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[1].dtype, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    View cache = lowering.input(0);
    const View fresh = lowering.input(1);
    const View starts = lowering.input(2);
    if (fresh.layout.size() == 0) return cache;
    Layout start_at{fresh.shape(), Extents(fresh.shape().size(), 0)};
    if (starts.layout.size() > 1) start_at.strides[0] = starts.layout.strides[0];
    visit_arithmetic(lowering.type().dtype, [&]<class T>(T) {
      const portable::Append<T> outline{
          .input_at = Indexer(fresh.layout),
          .cache_at = Indexer({fresh.shape(), cache.layout.strides}),
          .start_at = Indexer(start_at),
          .stride = to_int32(cache.layout.strides[axis]),
          .last_start = to_int32(cache.shape()[axis] - fresh.shape()[axis]),
          .fault = emit.fault("a sequence is longer than its cache"),
          .count = static_cast<std::uint32_t>(fresh.layout.size())};
      emit.launch([=](Binder& bind) {
        portable::Append<T> kernel = outline;
        kernel.input = bind.read(fresh);
        kernel.starts = bind.read(starts);
        kernel.cache = bind.write(cache);
        kernel.fault_flag = bind.fault_flag();
        return kernel;
      });
    });
    return cache;
  }

  std::int64_t axis;
};

/// For each padded axis, how many elements one step along it and all its steps span.
ir::Dims spans_of_padding(const ir::Padding& padding, const ir::Dims& shape) {
  ir::Dims spans;
  const auto first = std::ranges::find_if(shape, [](const ir::Dim& extent) { return extent != 1; });
  for (auto axis = first; axis != shape.end(); ++axis) {
    // Padding along the outermost axis lies behind all elements, in any shape.
    if (axis != first && padding.varies(*axis))
      spans.insert(spans.end(), {ir::product({axis + 1, shape.end()}), *axis});
  }
  return spans;
}

}  // namespace

Value fill_padding(ir::Padding& padding, Value x, const Axes& axes, double filler) {
  for (const std::int64_t axis : axes) {
    if (const ir::Dim size = x.shape()[axis]; padding.varies(size))
      x = select(less(positions_along(x, axis), padding.actual({size})), x, like(x, filler));
  }
  return x;
}

Value reshape_padded(ir::Padding& padding) {
  const Value x = padding.operand(0);
  const ir::Dims& shape = padding.as_it_is().shape();
  ir::Dims sizes = x.shape();
  sizes.insert(sizes.end(), shape.begin(), shape.end());
  if (spans_of_padding(padding, x.shape()) == spans_of_padding(padding, shape))
    return padding.as_it_is();
  if (!std::ranges::all_of(sizes, &ir::Dim::is_evaluable)) return {};
  return ir::make<Repad>({x, padding.actual(sizes), x.graph().sizes(shape)});
}

Value indices_within(ir::Padding& padding, const Selection& selection, bool always) {
  const Value data = padding.operand(0);
  const Value indices = cast(padding.operand(1), DType::int64);
  const ir::Dims sizes = permute(data.shape(), selection.looked_up);
  if (!always &&
      std::ranges::none_of(sizes, [&](const ir::Dim& size) { return padding.varies(size); }))
    return indices;
  const Value ends =
      selection.has_tuple_axis ? padding.actual(sizes) : as_scalar(padding.actual(sizes));
  const Value zero = like(indices, 0);
  const Value counted = select(less(indices, zero), indices + ends, indices);
  return select(both(less_equal(zero, counted), less(counted, ends)), counted,
                like(indices, max_elements));
}

Value append(Value cache, Value fresh, Value starts, std::int64_t axis) {
  return ir::make<Append>({cache, fresh, starts}, axis);
}

}  // namespace syclone::ops
