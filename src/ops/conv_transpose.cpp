// A transposed convolution of stride s is a plain one that computes s phases of the output as
// channels, so no product is spent on inserted zeros.
#include <algorithm>

#include "ops/build.hpp"

namespace syclone::ops {
namespace {

/// Puts `gaps` zeros between the elements of an axis.
Value dilate(Value w, std::int64_t axis, std::int64_t gaps) {
  if (gaps == 0) return w;
  const Value spaced = merge(pad_axis(unsqueeze(w, {axis + 1}), axis + 1, 0, gaps), axis, axis + 2);
  return narrow(spaced, axis, 0, spaced.shape()[axis].value() - gaps);
}

Value define_conv_transpose(const Call& call) {
  constexpr std::int64_t max_setting = 1 << 14;
  const Value x = call[0];
  const std::int64_t spatial = std::ssize(spatial_axes(x));
  const auto settings = [&](const char* name, std::int64_t count, std::int64_t lowest) {
    Shape values = call.get(name, Shape(count, lowest));
    require(std::ssize(values) == count &&
                std::ranges::all_of(
                    values, [&](auto value) { return lowest <= value && value <= max_setting; }),
            name, " is ", values, ": expected ", count, " numbers from ", lowest, " to ",
            max_setting);
    return values;
  };
  const Shape strides = settings("strides", spatial, 1);
  const Shape dilations = settings("dilations", spatial, 1);
  const Shape additions = settings("output_padding", spatial, 0);
  const Shape pads = settings("pads", 2 * spatial, 0);
  const Shape wanted = call.get("output_shape", Shape());
  require(wanted.empty() || std::ssize(wanted) >= spatial, "output_shape is too short");
  const std::string padding =
      choice(call, "auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const std::int64_t groups = call.integer("group", 1);
  require(groups > 0, "group is ", groups, ": expected a positive number");

  // From [input, output of a group, tap...] to [group, output, input of a group, tap...].
  Value w = move_axis(split_axis(input_of_rank(call, 1, x.rank()), 0, {groups, -1}), 2, 1);
  Shape spans(spatial);
  Shape reach(2 * spatial);
  for (std::int64_t index = spatial; index-- > 0;) {
    const std::int64_t axis = index + 3;
    w = dilate(w, axis, dilations[index] - 1);
    spans[index] = w.shape()[axis].value();
    const std::int64_t taps = ceil_div(spans[index], strides[index]);
    reach[index] = reach[spatial + index] = taps - 1;
    const Value phases = split_axis(pad_axis(w, axis, 0, taps * strides[index] - spans[index]),
                                    axis, {taps, strides[index]});
    w = merge(move_axis(flip(phases, axis), axis + 1, 1), 1, 3);
  }
  // With the channels last and the phases before them, pixels move whole.
  Value y =
      move_axis(invoke("Conv", {x, merge(w, 0, 2)}, {{"group", groups}, {"pads", reach}}), 1, -1);
  for (std::int64_t index = 0; index < spatial; ++index) {
    const Value rest = extent(y, -1) / static_cast<double>(groups * strides[index]);
    y = move_axis(split_axis(y, -1, {groups, strides[index], rest}), -2, index + 2);
    y = merge(merge(y, y.rank() - 2, y.rank()), index + 1, index + 3);
  }
  y = move_axis(y, -1, 1);

  for (std::int64_t index = 0; index < spatial; ++index) {
    const std::int64_t axis = index + 2;
    const auto stride = static_cast<double>(strides[index]);
    const Value whole =
        (extent(x, axis) - 1) * stride + static_cast<double>(spans[index] + additions[index]);
    Value start = call.graph.integers({pads[index]});
    Value size = whole - static_cast<double>(pads[index] + pads[spatial + index]);
    if (!wanted.empty() || padding.starts_with("SAME")) {
      size = wanted.empty() ? extent(x, axis) * stride
                            : call.graph.integers({wanted.end()[index - spatial]});
      const Value excess = maximum(whole - size, like(size, 0));
      start = padding == "SAME_UPPER" ? excess / 2 : excess - excess / 2;
    }
    const Value missing = maximum(start + size - extent(y, axis), like(size, 0));
    require(!size.scalar() || size.scalar() > 0, "the pads leave no output");
    y = narrow(missing.scalar() == 0 ? y : pad_axis(y, axis, 0, missing), axis, start,
               start + size);
  }
  return call[2] ? y + along(call[2], 1, y.rank()) : y;
}

[[maybe_unused]] const bool registered =
    ir::register_operators({{"ConvTranspose", define_conv_transpose}});

}  // namespace
}  // namespace syclone::ops
