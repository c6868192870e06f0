// Transposed convolution, as an operator and as the gradient of an image.
#include <algorithm>
#include <numeric>

#include "ops/build.hpp"
#include "ops/nn/conv.hpp"

namespace syclone::ops {
namespace {

/// Puts `gaps` zeros between the elements of an axis.
Value dilate(Value w, std::int64_t axis, std::int64_t gaps) {
  if (gaps == 0) return w;
  const Value spaced = merge(pad_axis(unsqueeze(w, {axis + 1}), axis + 1, 0, gaps), axis, axis + 2);
  return narrow(spaced, axis, 0, spaced.shape()[axis].value() - gaps);
}

/// A transposed convolution as plain ones, which have an output channel for each phase of the
/// strides.
class Phases {
 public:
  /// Phases may differ in their taps. One convolution serves them all if zeros fill the filter up,
  /// but those turn an infinite pixel into NaN. `is_exact`, which needs whole axes, avoids them.
  Phases(Value x, const std::vector<TransposedAxis>& axes, std::int64_t groups, bool is_exact)
      : x_(x), axes_(axes), groups_(groups), is_exact_(is_exact), windows_(axes.size()) {}

  Value convolve(Value filter) {
    // From [input, tap..., output of a group] to [group, phases and output, tap..., input of a
    // group].
    const Value grouped = split_axis(filter, 0, {groups_, -1});
    return convolve(move_axis(move_axis(grouped, -1, 1), 2, -1), std::ssize(axes_) - 1);
  }

 private:
  /// Neighbouring phases with one window. The filter has an axis of taps and then one of phases,
  /// and is null if they have no taps.
  struct Run {
    std::int64_t phases;
    Value filter;
    Sliding::Axis window;
  };

  /// Takes the axes up to `index` apart, and interleaves their phases again.
  Value convolve(Value w, std::int64_t index) {
    if (index < 0)
      return ir::make<Conv>({x_, merge(w, 0, 2)}, Sliding(windows_), groups_, EpilogueSpec{});
    const TransposedAxis& each = axes_[index];
    const std::int64_t axis = index + 2;
    const std::int64_t length = w.shape()[axis].value();
    if (each.stride == 1) {
      windows_[index] = {length, 1, each.dilation, each.taps - 1 - each.skipped, each.after};
      return convolve(flip(w, axis), index - 1);
    }
    const bool is_uneven = each.dilation > 1 || length % each.stride != 0;
    Values parts;
    for (const Run& run : is_exact_&& is_uneven ? split(w, axis, each) : fill(w, axis, each)) {
      if (!run.filter) {
        const Value model = parts.front();  // The first phase has the first tap.
        parts.push_back(filled(
            w.graph(), 0, w.dtype(),
            {shape_of(model, 0, axis), run.phases, shape_of(model, axis + 1, model.rank())}));
        continue;
      }
      windows_[index] = run.window;
      const Value y = convolve(merge(move_axis(run.filter, axis + 1, 1), 1, 3), index - 1);
      // With the channels last and the phases before them, pixels move whole.
      const Value rest = extent(y, -1) / static_cast<double>(groups_ * run.phases);
      parts.push_back(move_axis(split_axis(y, -1, {groups_, run.phases, rest}), -2, axis));
    }
    const Value y = join(parts, axis);
    return merge(merge(y, y.rank() - 2, y.rank()), index + 1, index + 3);
  }

  static std::vector<Run> fill(Value w, std::int64_t axis, const TransposedAxis& each) {
    w = dilate(w, axis, each.dilation - 1);
    const std::int64_t missing = each.taps * each.stride - w.shape()[axis].value();
    if (missing != 0) w = pad_axis(w, axis, each.front, missing - each.front);
    return {{each.stride,
             flip(split_axis(w, axis, {each.taps, each.stride}), axis),
             {each.taps, 1, 1, each.taps - 1 - each.skipped, each.after}}};
  }

  static std::vector<Run> split(Value w, std::int64_t axis, const TransposedAxis& each) {
    std::vector<Shape> taps(each.stride);  // Of each phase, the last first.
    for (std::int64_t tap = w.shape()[axis].value(); tap-- > 0;)
      taps[tap * each.dilation % each.stride].push_back(tap);
    const auto lag = [&](std::int64_t tap) { return tap * each.dilation / each.stride; };
    std::vector<Run> runs;
    for (auto first = taps.begin(), end = first; first != taps.end(); first = end) {
      end = std::find_if_not(first, taps.end(), [&](const Shape& own) {
        return std::ranges::equal(own, *first, {}, lag, lag);
      });
      Run& run = runs.emplace_back(Run{end - first});
      if (first->empty()) continue;
      Shape table;
      for (auto phase = first; phase != end; ++phase)
        table.insert(table.end(), phase->begin(), phase->end());
      const Value places = reshape_to(w.graph().integers(table), {run.phases, std::ssize(*first)});
      run.filter = gather(w, swap_last(places), axis);
      run.window = {std::ssize(*first), 1, each.dilation / std::gcd(each.dilation, each.stride),
                    lag(first->front()), each.after - lag(first->back())};
    }
    return runs;
  }

  Value x_;
  const std::vector<TransposedAxis>& axes_;
  std::int64_t groups_;
  bool is_exact_;
  std::vector<Sliding::Axis> windows_;  ///< Of the runs that are being built.
};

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
  Value y = move_axis(Phases(move_axis(x, 1, -1), axes, groups, true).convolve(move_axis(w, 1, -1)),
                      -1, 1);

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

[[maybe_unused]] const bool has_conv_transpose_operators =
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
  return Phases(x, axes, groups, false).convolve(filter);
}

}  // namespace syclone::ops
