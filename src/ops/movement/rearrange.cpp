// Operators that rearrange or mask elements by their positions.
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

Value define_tile(const Call& call) {
  Value x = call[0];
  require(std::ssize(call[1].type().integers()) == x.rank(), "expected ", x.rank(), " repeats");
  for (const std::int64_t axis : all_axes(x.rank())) {
    const Value repeats = narrow(call[1], 0, axis, axis + 1);
    if (repeats.scalar() == 1) continue;
    // Flattening the other axes keeps the rank within its limit.
    const Value rows = unsqueeze(merge(merge(x, axis, x.rank()), 0, axis), {1});
    x = reshape_to(
        expand(rows, list_of(call.graph, {1, repeats, 1})),
        {shape_of(x, 0, axis), extent(x, axis) * repeats, shape_of(x, axis + 1, x.rank())});
  }
  return x;
}

std::int64_t block_size(const Call& call) {
  const auto size = call.get<std::int64_t>("blocksize");
  require(0 < size && size < 1 << 15, "blocksize is ", size, ": expected a positive number");
  return size;
}

Value define_depth_to_space(const Call& call) {
  const std::int64_t size = block_size(call);
  const Value x = input_of_rank(call, 0, 4);
  const Value blocks = choice(call, "mode", {"DCR", "CRD"}) == "DCR"
                           ? transpose(split_axis(x, 1, {size, size, -1}), {0, 3, 4, 1, 5, 2})
                           : transpose(split_axis(x, 1, {-1, size, size}), {0, 1, 4, 2, 5, 3});
  return merge(merge(blocks, 4, 6), 2, 4);
}

Value define_space_to_depth(const Call& call) {
  const std::int64_t size = block_size(call);
  const Value blocks =
      split_axis(split_axis(input_of_rank(call, 0, 4), 3, {-1, size}), 2, {-1, size});
  return merge(transpose(blocks, {0, 3, 5, 1, 2, 4}), 1, 4);
}

Value define_center_crop_pad(const Call& call) {
  Value x = call[0];
  const Axes axes = normalize_axes(call.get("axes", all_axes(x.rank())), x.rank());
  const Value sizes = cast(input_of_rank(call, 1, 1), DType::int64);
  require(!differ(sizes.shape().front(), std::ssize(axes)), "expected a size for each of ",
          axes.size(), " axes, but got ", sizes.shape().front());
  for (std::int64_t index = 0; const std::int64_t axis : axes) {
    const Value size = narrow(sizes, 0, index, index + 1);
    const Value missing = maximum(size - extent(x, axis), like(size, 0));
    const Value start = maximum(extent(x, axis) - size, like(size, 0)) / 2;
    x = narrow(x, axis, start, start + size);
    if (missing.scalar() != 0) x = pad_axis(x, axis, missing / 2, missing - missing / 2);
    ++index;
  }
  return x;
}

/// How far right of the main diagonal each element of the last two axes lies.
Value diagonals(Value x) { return positions_along(x, -1) - positions_along(x, -2); }

Value define_trilu(const Call& call) {
  const Value offsets = diagonals(call[0]);
  const Value k = call[1] ? as_scalar(call[1]) : like(offsets, 0);
  return select(call.flag("upper", true) ? less_equal(k, offsets) : less_equal(offsets, k), call[0],
                like(call[0], 0));
}

Value define_eye_like(const Call& call) {
  const Value x = input_of_rank(call, 0, 2);
  return cast(equal(diagonals(x), call.graph.integers({call.integer("k", 0)})),
              type_attribute(call, "dtype", x.dtype()));
}

Value define_one_hot(const Call& call) {
  const std::int64_t axis = call.integer("axis", -1);
  const Value depth = cast(as_scalar(call[1]), DType::int64);
  const Value given = unsqueeze(cast(call[0], DType::int64), {axis});
  const Value indices = select(less(given, like(given, 0)), given + depth, given);
  const Value values = input_of_rank(call, 2, 1);
  return select(equal(indices, along(iota(depth), axis, indices.rank())), pick(values, 0, 1),
                pick(values, 0, 0));
}

Value define_reverse_sequence(const Call& call) {
  const Value x = call[0];
  const std::int64_t time_axis = call.integer("time_axis", 0);
  const Value times = positions_along(x, time_axis);
  const Value lengths = along(call[1], call.integer("batch_axis", 1), x.rank());
  const Value sources = select(less(times, lengths), lengths - times - 1, times);
  return invoke("GatherElements", {x, expand(sources, shape_of(x))}, {{"axis", time_axis}});
}

Value define_tensor_scatter(const Call& call) {
  const Value update = call[1];
  const std::int64_t axis = call.integer("axis", -2);
  Value places = positions_along(update, axis);
  if (call[2]) places = places + along(call[2], 0, update.rank());
  if (choice(call, "mode", {"linear", "circular"}) == "circular")
    places = apply(Fn::mod, {places, extent(call[0], axis)});
  return invoke("ScatterElements", {call[0], expand(places, shape_of(update)), update},
                {{"axis", axis}});
}

std::vector<Value> define_split_to_sequence(const Call& call) {
  constexpr std::int64_t max_parts = 100'000;
  const Value x = call[0];
  const std::int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
  const std::int64_t length = x.shape()[axis].value();
  Shape sizes = call[1] ? ir::fixed_integers(call[1]) : Shape{1};
  if (!call[1] || call[1].rank() == 0) {
    const std::int64_t size = sizes.front();
    require(size > 0 && length / size <= max_parts, "cannot split ", length,
            " elements into parts of ", size);
    sizes.assign(length / size, size);
    if (length % size != 0) sizes.push_back(length % size);
  }
  std::vector<Value> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    require(0 <= size && size <= length - start, "cannot split ", length, " elements into ", sizes);
    parts.push_back(call[1] || call.flag("keepdims", true) ? narrow(x, axis, start, start + size)
                                                           : pick(x, axis, start));
    start += size;
  }
  require(start == length, "cannot split ", length, " elements into ", sizes);
  return parts;
}

[[maybe_unused]] const bool has_rearrange_operators = ir::register_operators({
    {"CenterCropPad", define_center_crop_pad},
    {"DepthToSpace", define_depth_to_space},
    {"EyeLike", define_eye_like},
    {"OneHot", define_one_hot},
    {"ReverseSequence", define_reverse_sequence},
    {"SpaceToDepth", define_space_to_depth},
    {"SplitToSequence", define_split_to_sequence},
    {"TensorScatter", define_tensor_scatter},
    {"Tile", define_tile},
    {"Trilu", define_trilu},
});

}  // namespace
}  // namespace syclone::ops
