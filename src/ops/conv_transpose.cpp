// Transposed convolution, as an operator and as the gradient of an image.
#include <algorithm>

#include "ops/build.hpp"
#include "ops/conv.hpp"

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

  const Value w = input_of_rank(call, 1, x.rank());
  require(1 <= spatial && spatial <= 3, "expected an image of 1 to 3 axes, but its shape is ",
          x.shape());
  Shape spans;
  std::vector<TransposedAxis> axes;
  for (std::int64_t index = 0; index < spatial; ++index) {
    const Sliding::Axis axis{w.shape()[index + 2].value(), strides[index], dilations[index]};
    require(0 < axis.kernel && axis.span() <= max_setting * axis.stride, "the filter's shape ",
            w.shape(), " is empty, or past the limit of ", max_setting, " taps along an axis");
    spans.push_back(axis.span());
    axes.push_back(TransposedAxis::whole(axis));
  }
  Value y =
      move_axis(convolve_transposed(move_axis(x, 1, -1), move_axis(w, 1, -1), axes, groups), -1, 1);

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

TransposedAxis TransposedAxis::whole(const Sliding::Axis& axis) {
  const std::int64_t taps = ceil_div(axis.span(), axis.stride);
  return {axis.stride, axis.dilation, taps, 0, 0, taps - 1};
}

TransposedAxis TransposedAxis::covering(const Sliding::Axis& axis) {
  const std::int64_t front = round_up(axis.before, axis.stride) - axis.before;
  const std::int64_t taps = ceil_div(front + axis.span(), axis.stride);
  // Up to `stride - 1` pixels lie past the last window.
  const std::int64_t reach = std::max<std::int64_t>(front + axis.span() - axis.after - 1, 0);
  return {axis.stride,
          axis.dilation,
          taps,
          front,
          std::min(ceil_div(axis.before, axis.stride), taps - 1),
          ceil_div(reach, axis.stride)};
}

Value convolve_transposed(Value x, Value filter, const std::vector<TransposedAxis>& axes,
                          std::int64_t groups) {
  // From [input, tap..., output of a group] to [group, phases and output, tap..., input of a
  // group].
  const Value grouped = split_axis(filter, 0, {groups, -1});
  Value w = move_axis(move_axis(grouped, -1, 1), 2, -1);
  std::vector<Sliding::Axis> plain(axes.size());
  for (auto index = std::ssize(axes); index-- > 0;) {
    const TransposedAxis& each = axes[index];
    const std::int64_t axis = index + 2;
    plain[index] = {each.taps, 1, 1, each.taps - 1 - each.skipped, each.after};
    if (each.stride == 1) {
      plain[index].kernel = w.shape()[axis].value();
      plain[index].dilation = each.dilation;
      w = flip(w, axis);
      continue;
    }
    w = dilate(w, axis, each.dilation - 1);
    const std::int64_t missing = each.taps * each.stride - w.shape()[axis].value();
    if (missing != 0) w = pad_axis(w, axis, each.front, missing - each.front);
    w = merge(move_axis(flip(split_axis(w, axis, {each.taps, each.stride}), axis), axis + 1, 1), 1,
              3);
  }
  // With the channels last and the phases before them, pixels move whole.
  Value y = ir::make<Conv>({x, merge(w, 0, 2)}, Sliding(plain), groups, Tail{});
  for (std::int64_t index = 0; index < std::ssize(axes); ++index) {
    const std::int64_t stride = axes[index].stride;
    if (stride == 1) continue;
    const Value rest = extent(y, -1) / static_cast<double>(groups * stride);
    y = move_axis(split_axis(y, -1, {groups, stride, rest}), -2, index + 2);
    y = merge(merge(y, y.rank() - 2, y.rank()), index + 1, index + 3);
  }
  return y;
}

}  // namespace syclone::ops
