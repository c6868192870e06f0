#include "ops/movement/grid_sample.hpp"

#include "ops/build.hpp"
#include "ops/movement/sample.hpp"

namespace syclone::ops {
namespace {

using Mode = GridSample::Mode;
using Padding = GridSample::Padding;

/// Mirrors coordinates into the range from `lowest` to `highest`.
Value reflect(Value x, Value lowest, Value highest) {
  const Value span = highest - lowest;
  const Value folded = apply(Fn::fmod, {apply(Fn::abs, {x - lowest}), span * 2});
  return select(less(lowest, highest), lowest + minimum(folded, span * 2 - folded), lowest);
}

Taps grid_taps(const GridSample& op, Value normalised, Value whole_size) {
  const Value size = cast(whole_size, normalised.dtype());
  const auto bring_inside = [&](Value x) {
    if (op.padding == Padding::reflection)
      x = reflect(x, like(x, op.aligned ? 0 : -0.5), size - (op.aligned ? 1 : 0.5));
    if (op.padding == Padding::zeros) return x;
    // A coordinate on the border has no gradient, as in PyTorch.
    return select(less_equal(x, like(x, 0)), like(x, 0),
                  select(less_equal(size - 1, x), size - 1, x));
  };
  const Value x =
      op.aligned ? (normalised + 1) / 2 * (size - 1) : ((normalised + 1) * size - 1) / 2;
  if (op.mode == Mode::nearest)
    return {unsqueeze(cast(apply(Fn::round, {bring_inside(x)}), DType::int64), {0}), like(x, 1), 0};
  if (op.mode == Mode::linear) return linear_taps(bring_inside(x), 0);
  const Taps taps = cubic_taps(x, -0.75, 0);
  return {cast(bring_inside(cast(taps.positions, x.dtype())), DType::int64), taps.weights, 0};
}

Value define_grid_sample(const Call& call) {
  const Value x = call[0];
  const std::int64_t spatial = std::ssize(spatial_axes(x));
  const Value grid = input_of_rank(call, 1, x.rank());
  require(spatial > 0 && !differ(grid.shape().back(), spatial), "the grid's shape ", grid.shape(),
          " does not fit the image's, ", x.shape());
  const std::string mode =
      choice(call, "mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = choice(call, "padding_mode", {"zeros", "border", "reflection"});
  return ir::make<GridSample>({x, cast(grid, wide_type(x.dtype()))},
                              mode == "nearest"          ? Mode::nearest
                              : mode.ends_with("linear") ? Mode::linear
                                                         : Mode::cubic,
                              padding == "zeros"    ? Padding::zeros
                              : padding == "border" ? Padding::border
                                                    : Padding::reflection,
                              call.flag("align_corners"));
}

[[maybe_unused]] const bool has_grid_sample =
    ir::register_operators({{"GridSample", define_grid_sample}});

}  // namespace

ir::Type GridSample::infer(const ir::Operands& operands) const {
  const ir::Dims& grid = operands[1].shape;
  ir::Type type{operands[0].dtype, operands[0].shape};
  require(!differ(grid.front(), type.shape.front()), "the batch sizes ", grid.front(), " and ",
          type.shape.front(), " differ");
  std::copy(grid.begin() + 1, grid.end() - 1, type.shape.begin() + 2);
  return type;
}

Value GridSample::expand(std::span<const Value> operands) const {
  const Value x = operands[0];
  const Value grid = operands[1];
  const std::int64_t spatial = x.rank() - 2;
  const Value points = merge(grid, 1, spatial + 1);
  Taps taps;
  for (std::int64_t axis = 0; axis < spatial; ++axis) {
    const Value size = extent(x, axis + 2);
    const Taps own = grid_taps(*this, pick(points, 2, spatial - 1 - axis), size);
    taps = axis == 0 ? own : combine(taps, own, size);
  }
  return split_axis(blend(merge(x, 2, x.rank()), 2, taps), 2, {shape_of(grid, 1, spatial + 1)});
}

}  // namespace syclone::ops
