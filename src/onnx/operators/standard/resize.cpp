// Resize and Upsample, one axis at a time.
#include <algorithm>
#include <cmath>

#include "core/scalar.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/movement/repeat.hpp"
#include "ops/movement/sample.hpp"

namespace syclone::ops {
namespace {

/// One axis's part of the operation. All members have one element.
struct Stretch {
  std::int64_t axis;
  Value size;  ///< Of the output, in int64.

  /// The scale, as a fraction in float64. Dividing last keeps whole and half coordinates exact.
  Value numerator;
  Value denominator;
  Value is_rounded;  ///< Whether the scale stands for a number that float32 cannot hold.

  Value start;  ///< Of the region, as a share of the input. Null without one.
  Value end;
  bool is_identity = false;
  std::int64_t whole_scale = 0;  ///< The scale, if it is known to be a whole number.
  bool shrinks = false;          ///< As far as is known.
};

Value as_double(Value x) { return cast(x, DType::float64); }

/// An element of a float vector in float64, as a constant if the vector is one.
Value element(Value vector, std::int64_t index, std::int64_t count) {
  require(vector.rank() == 1 && !differ(vector.shape().front(), count), "expected ", count,
          " scales or bounds, but got the shape ", vector.shape());
  const auto* constant = vector.as<ir::Constant>();
  if (constant == nullptr) return as_double(pick(reshape_to(vector, {count}), 0, index));
  return vector.graph().scalar(Source{constant->tensor.data(), vector.dtype()}.load<double>(index),
                               DType::float64);
}

/// A scale that is a whole number of such fractions of one is taken as exact.
constexpr double exact_fractions = 1024;

/// Rounding a result of a rounded scale to float32 takes that error back: 10 * 0.7F is then 7.
Value settle(const Stretch& stretch, Value x) {
  return stretch.is_rounded ? select(stretch.is_rounded, as_double(as_float(x)), x) : x;
}

void set_scale(Stretch& stretch, Value input, Value scale) {
  ir::Graph& graph = scale.graph();
  const Value fractions = scale * exact_fractions;
  stretch.numerator = scale;
  stretch.denominator = like(scale, 1);
  stretch.is_rounded = less(apply(Fn::floor, {fractions}), fractions);
  stretch.size = cast(settle(stretch, as_double(input) * scale), DType::int64);

  // Where the scale is known, later passes get to know the size.
  const auto known = scale.scalar();
  if (!known) return;
  require(*known > 0 && *known <= max_elements, "a scale is ", *known,
          ": expected a positive number");
  stretch.is_identity = *known == 1;
  stretch.shrinks = *known < 1;
  const bool is_exact = std::fmod(*known * exact_fractions, 1) == 0;
  if (is_exact) stretch.is_rounded = {};
  if (*known == std::floor(*known)) {
    stretch.size = input * *known;
    stretch.whole_scale = static_cast<std::int64_t>(*known);
  } else if (const auto fixed = input.scalar()) {
    const double size = *fixed * *known;
    stretch.size =
        graph.integers({static_cast<std::int64_t>(is_exact ? size : static_cast<float>(size))});
  }
}

void set_ratio(Stretch& stretch, Value output, Value input) {
  stretch.numerator = as_double(maximum(output, like(output, 1)));
  stretch.denominator = as_double(maximum(input, like(input, 1)));
}

/// Gives all axes the least of their scales, or else the greatest.
void keep_aspect_ratio(Value x, std::vector<Stretch>& stretches, bool takes_least) {
  Value output = stretches.front().size;
  Value input = extent(x, stretches.front().axis);
  for (const Stretch& stretch : stretches) {
    const Value own = stretch.size * input;
    const Value common = output * extent(x, stretch.axis);
    const Value wins = takes_least ? less(own, common) : less(common, own);
    output = select(wins, stretch.size, output);
    input = select(wins, extent(x, stretch.axis), input);
  }
  for (Stretch& stretch : stretches) {
    set_ratio(stretch, output, input);
    stretch.size = (extent(x, stretch.axis) * output * 2 + input) / (input * 2);
    stretch.is_identity = false;
  }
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
    if (by_scales) {
      set_scale(stretch, input, element(scales, index, count));
    } else {
      stretch.size = narrow(reshape_to(call[3], {count}), 0, index, index + 1);
      stretch.is_identity = stretch.size.type().elements == input.type().elements;
      stretch.shrinks = stretch.size.scalar() && stretch.size.scalar() < input.scalar();
      set_ratio(stretch, stretch.size, input);
    }
    if (mapping == "tf_crop_and_resize") {
      stretch.start = element(call[1], index, 2 * count);
      stretch.end = element(call[1], count + index, 2 * count);
    }
  }

  const std::string policy =
      choice(call, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (!by_scales && policy != "stretch" && !stretches.empty())
    keep_aspect_ratio(x, stretches, policy == "not_larger");
  // Inner axes cost more for each element, so they are done while the tensor is smallest.
  std::ranges::sort(stretches, {}, [](const Stretch& each) {
    return each.shrinks ? each.axis - max_rank : max_rank - each.axis;
  });
  return stretches;
}

/// Where in the input each position of the output lies. Only a choice of pixels `settles` them.
Value source_coordinates(const std::string& mapping, const Stretch& stretch, Value input,
                         bool settles) {
  const Value at = as_double(iota(stretch.size));
  const Value output = as_double(stretch.size);
  const auto unscaled = [&](Value x) {
    const Value quotient = x * stretch.denominator / stretch.numerator;
    return settles ? settle(stretch, quotient) : quotient;
  };
  const auto unless_single = [&](Value usual, Value single) {
    return select(less(like(at, 1), output), usual, single);
  };
  if (mapping == "asymmetric") return unscaled(at);
  if (mapping == "half_pixel") return unscaled(at + 0.5) - 0.5;
  if (mapping == "pytorch_half_pixel") return unless_single(unscaled(at + 0.5) - 0.5, like(at, 0));
  if (mapping == "half_pixel_symmetric") return unscaled(at - (output - 1) / 2) + (input - 1) / 2;
  if (mapping == "tf_half_pixel_for_nn")  // An axis that keeps its scale does not shift.
    return select(equal(stretch.numerator, stretch.denominator), at, unscaled(at + 0.5));
  const Value gaps = maximum(output - 1, like(at, 1));
  if (mapping == "align_corners") return at * (input - 1) / gaps;
  const Value span = (stretch.end - stretch.start) * (input - 1);
  const Value cropped = stretch.start * (input - 1) + unless_single(at * span / gaps, span / 2);
  return settles ? as_double(as_float(cropped)) : cropped;
}

Value nearest_positions(const Call& call, Value coordinates, const Stretch& stretch) {
  const Value below = apply(Fn::floor, {coordinates});
  const Value above = apply(Fn::ceil, {coordinates});
  if (call.opset < 11) return select(less(stretch.numerator, stretch.denominator), above, below);
  const std::string rounding =
      choice(call, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (!rounding.starts_with("round")) return rounding == "floor" ? below : above;
  // ONNX Runtime's margin for a tie that a rounded scale has moved.
  const Value margin =
      stretch.is_rounded ? keep_if(stretch.is_rounded, like(below, 1e-6)) : like(below, 0);
  const Value excess = coordinates - below - 0.5;
  return select(
      rounding == "round_prefer_floor" ? less_equal(excess, margin) : less(excess, -margin), below,
      above);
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
    const Value distances = (as_double(taps.positions) - centres) * narrowing;
    taps.weights = is_cubic ? cubic_weight(distances, a) : linear_weight(distances);
  }
  const Value inside = clamp(taps.positions, like(input, 0), input - 1);
  if (call.flag("exclude_outside"))
    taps.weights = select(equal(inside, taps.positions), taps.weights, like(scale, 0));
  if (call.flag("antialias") || call.flag("exclude_outside"))
    taps.weights = taps.weights / reduce(Fn::add, taps.weights, {1});
  return {inside, taps.weights};
}

/// Whether the nearest pixels, under these scales, are each pixel a whole number of times.
bool only_repeats(const Call& call, const std::string& mapping,
                  const std::vector<Stretch>& stretches) {
  const auto rounding =
      call.opset < 11 ? "floor" : call.get<std::string>("nearest_mode", "round_prefer_floor");
  const bool is_even = rounding == "floor"
                           ? mapping == "asymmetric"
                           : mapping == "half_pixel" && (rounding == "round_prefer_floor" ||
                                                         rounding == "round_prefer_ceil");
  const auto changing = std::ranges::count(stretches, false, &Stretch::is_identity);
  return is_even && call[0].rank() + changing <= max_rank &&
         std::ranges::all_of(stretches, [](const Stretch& each) { return each.whole_scale > 0; });
}

Value define_resize(const Call& call) {
  const std::string mode = choice(call, "mode", {"nearest", "linear", "bilinear", "cubic"});
  const std::string mapping =
      call.opset < 11
          ? "asymmetric"
          : choice(call, "coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const std::vector<Stretch> stretches = read_stretches(call, mapping);
  if (mode == "nearest" && only_repeats(call, mapping, stretches)) {
    Shape counts(call[0].rank(), 1);
    for (const Stretch& stretch : stretches) counts[stretch.axis] = stretch.whole_scale;
    return repeat_elements(call[0], counts);
  }
  const DType dtype = call[0].dtype();
  Value x = mode == "nearest" ? call[0] : widen(call[0]);
  Value is_outside;
  for (const Stretch& stretch : stretches) {
    if (stretch.is_identity && !stretch.start) continue;
    const Value input = extent(x, stretch.axis);
    const Value last = as_double(input) - 1;
    const Value settled = source_coordinates(mapping, stretch, as_double(input), true);
    if (mode == "nearest") {
      x = gather(
          x,
          cast(clamp(nearest_positions(call, settled, stretch), like(last, 0), last), DType::int64),
          stretch.axis);
    } else {
      const Value coordinates = source_coordinates(mapping, stretch, as_double(input), false);
      const Value scale = stretch.numerator / stretch.denominator;
      const Taps taps = interpolating_taps(call, mode == "cubic", coordinates, scale, input);
      x = blend(x, stretch.axis, {taps.positions, cast(taps.weights, x.dtype())});
    }
    if (!stretch.start) continue;
    const Value beyond =
        along(either(less(settled, like(last, 0)), less(last, settled)), stretch.axis, x.rank());
    is_outside = is_outside ? either(is_outside, beyond) : beyond;
  }
  if (is_outside) x = select(is_outside, like(x, call.get("extrapolation_value", 0.0F)), x);
  if (x.dtype() == dtype || is_float(dtype)) return cast(x, dtype);
  const auto [lowest, highest] = integer_range(dtype);
  return cast(clamp(apply(Fn::round, {x}), like(x, lowest), like(x, highest)), dtype);
}

[[maybe_unused]] const bool has_resize_operators =
    ir::register_operators({{"Resize", define_resize}, {"Upsample", define_resize}});

}  // namespace
}  // namespace syclone::ops
