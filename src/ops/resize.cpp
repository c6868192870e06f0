// Resize and Upsample, one axis at a time.
#include <cmath>

#include "core/scalar.hpp"
#include "ops/build.hpp"
#include "ops/codes.hpp"
#include "ops/sample.hpp"

namespace syclone::ops {
namespace {

/// One axis's part of the operation. All members have one element.
struct Stretch {
  std::int64_t axis;
  Value scale;
  Value size;   ///< Of the output, in int64.
  Value start;  ///< Of the region, as a share of the input. Null without one.
  Value end;
};

/// An element of a float vector, as a constant if the vector is one.
Value element(Value vector, std::int64_t index, std::int64_t count) {
  require(vector.rank() == 1 && !differ(vector.shape().front(), count), "expected ", count,
          " scales or bounds, but got the shape ", vector.shape());
  const auto* constant = vector.as<ir::Constant>();
  if (constant == nullptr) return as_float(pick(reshape_to(vector, {count}), 0, index));
  return vector.graph().scalar(Source{constant->tensor.data(), vector.dtype()}.load<double>(index),
                               DType::float32);
}

/// floor(size * scale). Where the scale is known, later passes get to know the result.
Value scaled_size(Value size, Value scale) {
  if (const auto known = scale.scalar()) {
    require(*known > 0 && *known <= max_elements, "a scale is ", *known,
            ": expected a positive number");
    if (const auto fixed = size.scalar())
      return size.graph().integers(
          {static_cast<std::int64_t>(static_cast<float>(*fixed * *known))});
    if (*known == std::floor(*known)) return size * *known;
  }
  return cast(as_float(size) * scale, DType::int64);
}

bool is_given(Value value) { return value && product(value.shape()).value() != 0; }

std::vector<Stretch> read_stretches(const Call& call, const std::string& mapping) {
  const Value x = call[0];
  const Axes axes = normalize_axes(call.get("axes", all_axes(x.rank())), x.rank());
  const std::int64_t count = std::ssize(axes);
  const Value scales =
      call.has("scales") ? invoke("Constant", {x}, {{"value_floats", call.attributes.at("scales")}})
                         : call[call.opset < 11 ? 1 : 2];
  const bool by_scales = is_given(scales);
  require(by_scales != is_given(call[3]), "expected either scales or sizes");
  std::vector<Stretch> stretches;
  for (std::int64_t index = 0; index < count; ++index) {
    Stretch& stretch = stretches.emplace_back(Stretch{axes[index]});
    const Value input = extent(x, stretch.axis);
    if (mapping == "tf_crop_and_resize") {
      stretch.start = element(call[1], index, 2 * count);
      stretch.end = element(call[1], count + index, 2 * count);
    }
    if (by_scales) {
      stretch.scale = element(scales, index, count);
      stretch.size = scaled_size(input, stretch.scale);
    } else {
      stretch.size = narrow(reshape_to(call[3], {count}), 0, index, index + 1);
      const bool is_same = stretch.size.type().elements == input.type().elements;
      stretch.scale =
          is_same ? call.graph.scalar(1, DType::float32) : as_float(stretch.size) / as_float(input);
    }
  }

  const std::string policy =
      choice(call, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (by_scales || policy == "stretch" || stretches.empty()) return stretches;
  Value common = stretches.front().scale;
  for (const Stretch& stretch : stretches)
    common = apply(policy == "not_larger" ? Fn::minimum : Fn::maximum, {common, stretch.scale});
  for (Stretch& stretch : stretches) {
    stretch.scale = common;
    stretch.size = cast(as_float(extent(x, stretch.axis)) * common + 0.5, DType::int64);
  }
  return stretches;
}

/// Where in the input each position of the output lies.
Value source_coordinates(const std::string& mapping, const Stretch& stretch, Value input) {
  const Value at = as_float(iota(stretch.size));
  const Value output = as_float(stretch.size);
  const Value exact = input * stretch.scale;
  const Value centred = (at + 0.5) / stretch.scale - 0.5;
  const auto unless_single = [&](Value usual, Value single) {
    return select(less(like(at, 1), output), usual, single);
  };
  if (mapping == "asymmetric") return at / stretch.scale;
  if (mapping == "tf_half_pixel_for_nn") return (at + 0.5) / stretch.scale;
  if (mapping == "pytorch_half_pixel") return unless_single(centred, like(at, 0));
  if (mapping == "half_pixel_symmetric")
    return centred + input / 2 * (like(at, 1) - output / exact);
  if (mapping == "align_corners")
    return unless_single(at * (input - 1) / (output - 1), like(at, 0));
  if (mapping == "half_pixel") return centred;
  const Value span = (stretch.end - stretch.start) * (input - 1);
  return stretch.start * (input - 1) + unless_single(at * span / (output - 1), span / 2);
}

Value nearest_positions(const Call& call, Value coordinates, Value scale) {
  const Value below = apply(Fn::floor, {coordinates});
  const Value above = apply(Fn::ceil, {coordinates});
  if (call.opset < 11) return select(less(scale, like(scale, 1)), above, below);
  const std::string rounding =
      choice(call, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (!rounding.starts_with("round")) return rounding == "floor" ? below : above;
  const Fn closer = rounding == "round_prefer_floor" ? Fn::less_equal : Fn::less;
  return select(apply(closer, {coordinates - below, like(below, 0.5)}), below, above);
}

Taps interpolating_taps(const Call& call, bool is_cubic, Value coordinates, Value scale,
                        Value input) {
  const float a = call.get("cubic_coeff_a", -0.75F);
  Taps taps = is_cubic ? cubic_taps(coordinates, a) : linear_taps(coordinates);
  if (call.flag("antialias")) {  // Shrinking widens the kernel.
    const Value narrowing = minimum(scale, like(scale, 1));
    const Value reach =
        cast(apply(Fn::ceil, {like(scale, is_cubic ? 2 : 1) / narrowing}), DType::int64);
    const Value centres = unsqueeze(coordinates, {1});
    taps.positions =
        cast(apply(Fn::floor, {centres}), DType::int64) + iota(reach * 2) - (reach - 1);
    const Value distances = (as_float(taps.positions) - centres) * narrowing;
    taps.weights = is_cubic ? cubic_weight(distances, a) : linear_weight(distances);
  }
  const Value inside = clamp(taps.positions, like(input, 0), input - 1);
  if (call.flag("exclude_outside"))
    taps.weights = select(equal(inside, taps.positions), taps.weights, like(scale, 0));
  if (call.flag("antialias") || call.flag("exclude_outside"))
    taps.weights = taps.weights / reduce(Fn::add, taps.weights, {1});
  return {inside, taps.weights};
}

Value define_resize(const Call& call) {
  const std::string mode = choice(call, "mode", {"nearest", "linear", "bilinear", "cubic"});
  const std::string mapping =
      call.opset < 11
          ? "asymmetric"
          : choice(call, "coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const DType dtype = call[0].dtype();
  Value x = mode == "nearest" ? call[0] : widen(call[0]);
  Value is_outside;
  for (const Stretch& stretch : read_stretches(call, mapping)) {
    if (stretch.scale.scalar() == 1 && !stretch.start) continue;
    const Value input = extent(x, stretch.axis);
    const Value last = as_float(input) - 1;
    const Value coordinates = source_coordinates(mapping, stretch, as_float(input));
    if (mode == "nearest") {
      x = gather(
          x,
          cast(clamp(nearest_positions(call, coordinates, stretch.scale), like(last, 0), last),
               DType::int64),
          stretch.axis);
    } else {
      x = blend(x, stretch.axis,
                interpolating_taps(call, mode == "cubic", coordinates, stretch.scale, input));
    }
    if (!stretch.start) continue;
    const Value beyond = along(either(less(coordinates, like(last, 0)), less(last, coordinates)),
                               stretch.axis, x.rank());
    is_outside = is_outside ? either(is_outside, beyond) : beyond;
  }
  if (is_outside) x = select(is_outside, like(x, call.get("extrapolation_value", 0.0F)), x);
  if (x.dtype() == dtype || is_float(dtype)) return cast(x, dtype);
  const auto [lowest, highest] = integer_range(dtype);
  return cast(clamp(apply(Fn::round, {x}), like(x, lowest), like(x, highest)), dtype);
}

[[maybe_unused]] const bool registered =
    ir::register_operators({{"Resize", define_resize}, {"Upsample", define_resize}});

}  // namespace
}  // namespace syclone::ops
