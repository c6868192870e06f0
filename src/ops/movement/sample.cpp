#include "ops/movement/sample.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

struct Blend final : ir::Op {
  Blend(std::int64_t axis, bool takes_maximum) : axis(axis), takes_maximum(takes_maximum) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims& taps = operands[1].shape;
    ir::Type type{operands[0].dtype, operands[0].shape};
    require(taps.size() == 2 || !differ(taps.front(), type.shape.front()), "the batch sizes ",
            taps.front(), " and ", type.shape.front(), " differ");
    type.shape[axis] = taps.end()[-2];
    return type;
  }

  /// Whether the result is some channels of a wider image, in whole vectors.
  [[nodiscard]] bool suits_destination(const Lowering& lowering) const {
    const std::optional<View> part = lowering.destination();
    if (!part || axis == part->layout.rank() - 1 || !part->is_aligned()) return false;
    const std::int64_t width = vector_bytes / size_of(part->dtype);
    Extents whole = part->shape();
    whole.back() = part->layout.strides.end()[-2];
    return part->layout.strides == dense_strides(whole) && whole.back() % width == 0 &&
           part->shape().back() % width == 0;
  }

  View lower(Lowering& lowering) const override {
    const DType dtype = wide_type(lowering.type().dtype);
    // Where each point has taps of its own, many planes read them best side by side.
    const View given = lowering.input(0);
    constexpr std::int64_t many_planes = 8;
    const bool turns = lowering.emitter().target().prefers().takes_long_runs &&
                       lowering.operands()[1].rank() == 3 && given.layout.rank() == 3 &&
                       axis == 2 && given.shape()[1] >= many_planes;
    const Axes order = turns ? Axes{0, 2, 1} : all_axes(given.layout.rank());
    const std::int64_t along = order[axis];
    const View x = turns ? make_dense(lowering.emitter(),
                                      given.with(given.layout.transposed(order)), given.dtype)
                         : dense_input(lowering, 0);
    const View positions = dense_input(lowering, 1);
    const View weights = dense_input(lowering, 2, dtype);
    const bool is_placed = !turns && suits_destination(lowering);
    const View result = is_placed ? lowering.place_result()
                                  : lowering.emitter().allocate(lowering.storage(),
                                                                permute(lowering.shape(), order));
    const std::int64_t inner = x.layout.axes(along + 1, x.layout.rank()).size();
    const Divisor outer_per_batch(x.layout.axes(positions.layout.rank() - 2, along).size());
    visit_wide(dtype, [&]<class T>(T) {
      lowering.emitter().launch(
          [=, takes_maximum = takes_maximum, target = lowering.emitter().target()](Binder& bind) {
            const portable::Blend<T> kernel{
                bind.read(x),
                bind.read(positions).as<std::int64_t>(),
                bind.read(weights).as<T>(),
                bind.write(result),
                Divisor(inner),
                Divisor(result.shape()[along]),
                outer_per_batch,
                static_cast<std::int32_t>(x.shape()[along]),
                static_cast<std::int32_t>(positions.shape().back()),
                takes_maximum,
                static_cast<std::uint32_t>(result.layout.size()),
                Divisor(is_placed ? result.shape().back() : inner),
                to_int32(is_placed ? result.layout.strides.end()[-2] : inner)};
            if constexpr (std::is_same_v<T, float>) return tuned_blend.or_portable(target, kernel);
            return Launch(kernel);
          });
    });
    return result.with(result.layout.transposed(order));
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value given = widen(result.input(0));
    const bool has_batch = result.input(1).rank() == 3;
    const Value lines =
        has_batch ? move_axis(given, axis, 1) : unsqueeze(move_axis(given, axis, 0), {0});
    const Value x = merge(lines, 2, lines.rank());
    const Value positions = unsqueeze(raise_rank(result.input(1), 3), {3});
    const Value is_inside =
        both(less_equal(like(positions, 0), positions), less(positions, extent(x, 1)));
    const Value terms =
        invoke("GatherND", {x, keep_if(is_inside, positions)}, {{"batch_dims", std::int64_t{1}}}) *
        unsqueeze(raise_rank(cast(result.input(2), x.dtype()), 3), {3});
    const Value lowest = like(x, -std::numeric_limits<double>::infinity());
    const Value folded = takes_maximum
                             ? when(reduce(Fn::maximum, cast(is_inside, x.dtype()), {2}),
                                    reduce(Fn::maximum, select(is_inside, terms, lowest), {2}))
                             : reduce(Fn::add, keep_if(is_inside, terms), {2});
    const Value y = reshape_to(folded, {shape_of(folded, 0, 2), shape_of(lines, 2, lines.rank())});
    return cast(has_batch ? move_axis(y, 1, axis) : move_axis(squeeze(y, {0}), 0, axis),
                result.dtype());
  }

  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    // Taps may differ along the first axis, which must therefore stay.
    return permutation.front() == 0
               ? std::make_shared<Blend>(inverse_permutation(permutation)[axis], takes_maximum)
               : nullptr;
  }
  [[nodiscard]] bool keeps_magnitude() const override { return true; }
  [[nodiscard]] bool shares_axes(std::size_t operand) const override { return operand == 0; }

  std::int64_t axis;
  bool takes_maximum;
};

/// 0, 1, ... along an axis, in the type and rank of `model`.
Value number_taps(Value model, std::int64_t count, std::int64_t axis) {
  return along(cast(iota(model.graph().integers({count})), model.dtype()), axis, model.rank());
}

/// The positions from `floor(coordinate) + first` on, and their distances from the coordinate.
std::pair<Value, Value> neighbours(Value coordinates, std::int64_t first, std::int64_t count,
                                   std::int64_t axis) {
  const Value centres = unsqueeze(coordinates, {axis});
  const Value offsets = number_taps(centres, count, axis) + static_cast<double>(first);
  const Value positions = apply(Fn::floor, {centres}) + offsets;
  return {cast(positions, DType::int64), positions - centres};
}

Value magnitude(Value x) { return apply(Fn::abs, {x}); }

Value define_affine_grid(const Call& call) {
  const Value theta = widen(input_of_rank(call, 0, 3));
  const Value size = input_of_rank(call, 1, 1);
  const std::int64_t spatial = size.shape().front().value() - 2;
  require((spatial == 2 || spatial == 3) && !differ(theta.shape()[1], spatial) &&
              !differ(theta.shape()[2], spatial + 1),
          "theta has the shape ", theta.shape(), " and size has ", spatial + 2,
          " numbers: expected [N, 2, 3] and 4, or [N, 3, 4] and 5");
  const auto column = [&](std::int64_t index) {
    return unsqueeze(pick(theta, 2, index), spatial == 2 ? Axes{1, 2} : Axes{1, 2, 3});
  };
  Value grid = column(spatial);
  for (std::int64_t axis = 0; axis < spatial; ++axis) {
    const Value count = narrow(size, 0, axis + 2, axis + 3);
    // A single point lies in the middle even with aligned corners, as in PyTorch.
    const Value span = call.flag("align_corners") ? maximum(count - 1, like(count, 1)) : count;
    const Value coordinates =
        cast(iota(count) * 2 + 1 - count, theta.dtype()) / cast(span, theta.dtype());
    grid = grid + column(spatial - 1 - axis) * along(coordinates, axis + 1, spatial + 2);
  }
  return cast(grid, call[0].dtype());
}

Value define_deform_conv(const Call& call) {
  const Value x = call[0];
  const Value w = input_of_rank(call, 1, x.rank());
  const Value offsets = input_of_rank(call, 2, x.rank());
  const std::int64_t spatial = std::ssize(spatial_axes(x));
  const std::int64_t fields = call.integer("offset_group", 1);
  const std::int64_t groups = call.integer("group", 1);
  require(spatial > 0 && fields > 0 && groups > 0,
          "expected an image and positive numbers of groups");
  const auto setting = [&](const char* name, std::int64_t axis, std::int64_t fallback) {
    const Shape values = call.get(name, Shape(spatial, fallback));
    require(axis < std::ssize(values), name, " is too short");
    return static_cast<double>(values[axis]);
  };
  const Value kernel = shape_of(w, 2, w.rank());
  const Value output = shape_of(offsets, 2, offsets.rank());
  const Value tap_count = extent(merge(w, 2, w.rank()), 2);
  const Value pixel_count = extent(merge(offsets, 2, offsets.rank()), 2);
  const Value batch = extent(x, 0) * static_cast<double>(fields);
  const Value shifts = reshape_to(widen(offsets), {batch, tap_count, spatial, pixel_count});
  const std::vector<Value> tap_places = unravel(unsqueeze(iota(tap_count), {1}), kernel);
  const std::vector<Value> pixel_places = unravel(iota(pixel_count), output);

  Taps taps;
  for (std::int64_t axis = 0; axis < spatial; ++axis) {
    const Value regular = tap_places[axis] * setting("dilations", axis, 1) +
                          pixel_places[axis] * setting("strides", axis, 1) -
                          setting("pads", axis, 0);
    const Taps own =
        linear_taps(merge(cast(regular, shifts.dtype()) + pick(shifts, 2, axis), 1, 3), 0);
    taps = axis == 0 ? own : combine(taps, own, extent(x, axis + 2));
  }
  if (call[4])
    taps.weights = taps.weights * reshape_to(widen(call[4]), {1, batch, tap_count * pixel_count});
  const Value planes = merge(split_axis(merge(x, 2, x.rank()), 1, {fields, -1}), 0, 2);
  const Value columns = reshape_to(blend(planes, 2, taps),
                                   {extent(x, 0), groups, extent(w, 1) * tap_count, pixel_count});
  const Value y = reshape_to(matmul(split_axis(merge(w, 1, w.rank()), 0, {groups, -1}), columns),
                             {extent(x, 0), extent(w, 0), output});
  return call[3] ? y + along(call[3], 1, y.rank()) : y;
}

[[maybe_unused]] const bool has_sample_operators = ir::register_operators({
    {"AffineGrid", define_affine_grid},
    {"DeformConv", define_deform_conv},
});

}  // namespace

constinit decltype(tuned_blend) tuned_blend;

Value linear_weight(Value distance) {
  return maximum(like(distance, 1) - magnitude(distance), like(distance, 0));
}

Value cubic_weight(Value distance, double a) {
  const Value d = minimum(magnitude(distance), like(distance, 2));
  return select(less_equal(d, like(d, 1)), (d * (a + 2) - (a + 3)) * d * d + 1,
                (((d - 5) * d + 8) * d - 4) * a);
}

Taps linear_taps(Value coordinates, std::int64_t axis) {
  const auto [positions, distances] = neighbours(coordinates, 0, 2, axis);
  // Without a kink at a whole coordinate, the slope there is that towards the next position.
  const Value signs = 1 - number_taps(distances, 2, axis) * 2;
  return {positions, distances * signs + 1, axis};
}

Taps cubic_taps(Value coordinates, double a, std::int64_t axis) {
  const auto [positions, distances] = neighbours(coordinates, -1, 4, axis);
  return {positions, cubic_weight(distances, a), axis};
}

Taps combine(const Taps& outer, const Taps& inner, Value size) {
  const auto pair_up = [&](Value a, Value b, const auto& merge_pair) {
    const std::int64_t axis = normalize_axis(outer.axis, a.rank());
    return merge(merge_pair(unsqueeze(a, {axis + 1}), unsqueeze(b, {axis})), axis, axis + 2);
  };
  const auto weights_of = [](const Taps& taps) {
    return expand(taps.weights, shape_of(taps.positions));
  };
  const auto locate = [&](Value row, Value column) {
    // A row far outside must not wrap around into the plane.
    const Value near_row = clamp(row, like(row, -1), like(row, max_elements));
    return select(both(less_equal(like(column, 0), column), less(column, size)),
                  near_row * size + column, like(row, -1));
  };
  return {pair_up(outer.positions, inner.positions, locate),
          pair_up(weights_of(outer), weights_of(inner), std::multiplies()), outer.axis};
}

Value blend(Value x, std::int64_t axis, const Taps& taps, bool takes_maximum) {
  const Value shape = shape_of(cast(taps.positions, taps.weights.dtype()) * taps.weights);
  const auto arrange = [&](Value part) { return move_axis(expand(part, shape), taps.axis, -1); };
  const Value blended = ir::make<Blend>(
      {is_float(x.dtype()) ? x : widen(x), arrange(taps.positions), arrange(taps.weights)},
      normalize_axis(axis, x.rank()), takes_maximum);
  return cast(blended, x.dtype());
}

}  // namespace syclone::ops
