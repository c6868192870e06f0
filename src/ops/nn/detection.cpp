// Operators on regions of interest.
#include "ops/build.hpp"
#include "ops/movement/sample.hpp"

namespace syclone::ops {
namespace {

/// Folds taps of the shapes [region, bin, tap] along y and x into [region, channel, y, x].
Value pool_regions(Value x, Value images, Taps rows, Taps columns, bool takes_maximum) {
  const Value height = extent(x, 2);
  const Value image =
      along(gather(iota(extent(x, 0)), images, 0), 0, 3);  // Gathering checks the range.
  const Value is_inside =
      both(less_equal(like(image, 0), rows.positions), less(rows.positions, height));
  rows.positions = select(is_inside, image * height + rows.positions, like(image, -1));
  const auto widen_at = [](const Taps& taps, std::int64_t axis) {
    return Taps{unsqueeze(taps.positions, {axis}),
                unsqueeze(expand(taps.weights, shape_of(taps.positions)), {axis})};
  };
  const Taps taps = combine(widen_at(rows, 2), widen_at(columns, 1), extent(x, 3));
  const Value pooled =
      blend(merge(move_axis(x, 1, -1), 0, 3), 0,
            {merge(taps.positions, 0, 3), merge(taps.weights, 0, 3)}, takes_maximum);
  return move_axis(split_axis(pooled, 0, {shape_of(taps.positions, 0, 3)}), -1, 1);
}

/// The size of a bin decides pixels, so it is rounded correctly even where a device's float32
/// quotients are not.
Value bin_size(Value length, std::int64_t bins) {
  require(bins > 0, "a region is pooled into ", bins, " bins: expected a positive number");
  return cast(cast(length, DType::float64) / static_cast<double>(bins), length.dtype());
}

/// 0, 1, ... below the largest of `counts`.
Value up_to_most(Value counts) {
  const Value most = reduce(Fn::maximum, pad_axis(flatten(counts), 0, 1, 0), {0});
  return cast(iota(cast(most, DType::int64)), counts.dtype());
}

Value define_roi_align(const Call& call) {
  const Value x = input_of_rank(call, 0, 4);
  const bool takes_maximum = choice(call, "mode", {"avg", "max"}) == "max";
  const bool is_centred =
      call.opset >= 16 && choice(call, "coordinate_transformation_mode",
                                 {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value regions =
      widen(input_of_rank(call, 1, 2)) * call.get("spatial_scale", 1.0F) - (is_centred ? 0.5 : 0);
  const std::int64_t ratio = call.integer("sampling_ratio", 0);

  const auto taps_along = [&](std::int64_t axis, std::int64_t bins) {
    const Value start = along(pick(regions, 1, 3 - axis), 0, 3);
    const Value length = along(pick(regions, 1, 5 - axis), 0, 3) - start;
    const Value bin = bin_size(is_centred ? length : maximum(length, like(length, 1)), bins);
    const Value count = ratio > 0 ? like(bin, static_cast<double>(ratio)) : apply(Fn::ceil, {bin});
    const Value samples =
        ratio > 0 ? cast(iota(call.graph.integers({ratio})), bin.dtype()) : up_to_most(count);
    const Value at = start +
                     along(cast(iota(call.graph.integers({bins})), bin.dtype()), 1, 3) * bin +
                     (samples + 0.5) * bin / count;
    const Value size = cast(extent(x, axis), bin.dtype());
    const Value is_near = both(less_equal(like(at, -1), at), less_equal(at, size));
    const Taps taps = linear_taps(clamp(at, like(at, 0), size - 1));
    const Value weights =
        select(unsqueeze(is_near, {-1}),
               takes_maximum ? taps.weights : taps.weights / unsqueeze(count, {-1}), like(at, 0));
    const Value positions =
        select(unsqueeze(less(samples, count), {-1}), minimum(taps.positions, extent(x, axis) - 1),
               like(taps.positions, -1));
    return Taps{merge(positions, 2, 4), merge(weights, 2, 4)};
  };
  return pool_regions(x, call[2], taps_along(2, call.integer("output_height", 1)),
                      taps_along(3, call.integer("output_width", 1)), takes_maximum);
}

Value define_max_roi_pool(const Call& call) {
  const Value x = input_of_rank(call, 0, 4);
  const Value regions = widen(input_of_rank(call, 1, 2));
  const auto& shape = call.get<Shape>("pooled_shape");
  require(shape.size() == 2, "pooled_shape is ", shape, ": expected two numbers");
  const auto edge = [&](std::int64_t column) {
    const Value scaled = along(pick(regions, 1, column), 0, 3) * call.get("spatial_scale", 1.0F);
    return apply(Fn::floor, {apply(Fn::abs, {scaled}) + 0.5}) * invoke("Sign", {scaled});
  };
  const auto taps_along = [&](std::int64_t axis) {
    const std::int64_t bins = shape[axis - 2];
    const Value start = edge(4 - axis);
    const Value bin = bin_size(maximum(edge(6 - axis) - start + 1, like(start, 1)), bins);
    const Value index = along(cast(iota(call.graph.integers({bins})), bin.dtype()), 1, 3);
    const Value size = cast(extent(x, axis), bin.dtype());
    const Value first = clamp(apply(Fn::floor, {index * bin}) + start, like(bin, 0), size);
    const Value end = clamp(apply(Fn::ceil, {(index + 1) * bin}) + start, like(bin, 0), size);
    const Value positions = first + up_to_most(end - first);
    return Taps{cast(select(less(positions, end), positions, like(bin, -1)), DType::int64),
                like(bin, 1)};
  };
  return pool_regions(x, cast(pick(regions, 1, 0), DType::int64), taps_along(2), taps_along(3),
                      true);
}

/// TensorFlow's: the corners are fractions of the image, and are sampled themselves.
Value define_crop_and_resize(const Call& call) {
  const Value x = input_of_rank(call, 0, 4);
  const Value regions = widen(input_of_rank(call, 1, 2));
  const Value counts = reshape_to(cast(call[3], DType::int64), {2});
  const bool blends = choice(call, "mode", {"bilinear", "nearest"}) == "bilinear";
  Values is_inside;
  const auto taps_along = [&](std::int64_t axis) {
    const Value count = narrow(counts, 0, axis - 2, axis - 1);
    const Value last = cast(extent(x, axis) - 1, regions.dtype());
    const Value start = along(pick(regions, 1, axis - 2), 0, 2) * last;
    const Value end = along(pick(regions, 1, axis), 0, 2) * last;
    const Value index = cast(iota(count), regions.dtype());
    const Value steps = cast(count - 1, regions.dtype());
    Value at = select(equal(index, steps), end, start + index * ((end - start) / steps));
    at = select(equal(steps, like(steps, 0)), (start + end) / 2, at);
    is_inside.push_back(both(less_equal(like(at, 0), at), less_equal(at, last)));
    at = keep_if(is_inside.back(), at);
    if (blends) return linear_taps(at);
    return Taps{unsqueeze(cast(apply(Fn::floor, {at + 0.5}), DType::int64), {2}), like(at, 1)};
  };
  const Taps rows = taps_along(2);
  const Value y = pool_regions(x, cast(call[2], DType::int64), rows, taps_along(3), false);
  return select(both(unsqueeze(is_inside[0], {1, 3}), unsqueeze(is_inside[1], {1, 2})), y,
                like(y, call.get("extrapolation_value", 0.0F)));
}

[[maybe_unused]] const bool has_detection_operators = ir::register_operators({
    {"com.microsoft.CropAndResize", define_crop_and_resize, MaxInputs{4}},
    {"MaxRoiPool", define_max_roi_pool},
    {"RoiAlign", define_roi_align},
});

}  // namespace
}  // namespace syclone::ops
