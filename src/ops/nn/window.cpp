#include "ops/nn/window.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/portable/stencil.hpp"

namespace syclone::ops {
namespace {

// Keeps every position in a padded image within 32 bits.
constexpr std::int64_t max_window_attribute = 1 << 14;
constexpr std::int64_t max_image_extent = 1 << 30;

}  // namespace

Sliding::Sliding(const ir::Call& call, const ir::Dims& kernel) : round_up_(call.flag("ceil_mode")) {
  const std::size_t rank = kernel.size();
  require(1 <= rank && rank <= 3 && call[0].shape().size() == rank + 2,
          "expected a window of 1 to 3 axes over an image of two more, but got ", kernel, " over ",
          call[0].shape());
  const auto checked = [&](const char* name, const Shape& values, std::size_t size,
                           std::int64_t lowest) {
    const auto in_range = [&](std::int64_t value) {
      return lowest <= value && value <= max_window_attribute;
    };
    require(values.size() == size && std::ranges::all_of(values, in_range), name, " is ", values,
            ": expected ", size, " numbers from ", lowest, " to ", max_window_attribute);
    return values;
  };
  const Shape sizes = checked("the kernel's shape", ir::to_shape(kernel), rank, 1);
  element_count(sizes);
  const Shape strides = checked("strides", call.get("strides", Shape(rank, 1)), rank, 1);
  const Shape dilations = checked("dilations", call.get("dilations", Shape(rank, 1)), rank, 1);
  Shape pads = checked("pads", call.get("pads", Shape(2 * rank, 0)), 2 * rank, 0);

  const auto mode = call.get<std::string>("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    padding_ = mode == "SAME_UPPER" ? Padding::same_upper : Padding::same_lower;
  }
  if (padding_ != Padding::given || mode == "VALID") {
    std::ranges::fill(pads, 0);
  } else {
    require(mode == "NOTSET" || mode.empty(), "auto_pad is '", mode,
            "': expected NOTSET, VALID, SAME_UPPER or SAME_LOWER");
  }
  for (std::size_t axis = 0; axis < rank; ++axis) {
    axes_.push_back({sizes[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis]});
  }
}

std::int64_t Sliding::taps() const {
  std::int64_t taps = 1;
  for (const Axis& axis : axes_) taps *= axis.kernel;
  return taps;
}

ir::Attributes Sliding::attributes() const {
  const auto list = [&](std::initializer_list<std::int64_t Axis::*> fields) {
    Shape values;
    for (const auto field : fields) {
      for (const Axis& axis : axes_) values.push_back(axis.*field);
    }
    return values;
  };
  ir::Attributes all{{"kernel_shape", list({&Axis::kernel})},
                     {"strides", list({&Axis::stride})},
                     {"dilations", list({&Axis::dilation})}};
  if (round_up_) all["ceil_mode"] = std::int64_t{1};
  if (padding_ == Padding::given) {
    all["pads"] = list({&Axis::before, &Axis::after});
  } else {
    all["auto_pad"] = padding_ == Padding::same_upper ? "SAME_UPPER" : "SAME_LOWER";
  }
  return all;
}

Value Sliding::padding(std::int64_t index, Value input, Value output) const {
  const Axis& axis = axes_[index];
  if (padding_ == Padding::given) return input.graph().integers({axis.before + axis.after});
  const Value reach =
      (output - 1) * static_cast<double>(axis.stride) + static_cast<double>(axis.span());
  return maximum(reach - input, like(input, 0));
}

Value Sliding::lead(std::int64_t index, Value input, Value output) const {
  if (padding_ == Padding::given) return input.graph().integers({axes_[index].before});
  const Value total = padding(index, input, output);
  return padding_ == Padding::same_upper ? total / 2 : total - total / 2;
}

ir::Dim Sliding::output_extent(const Axis& axis, const ir::Dim& input) const {
  if (padding_ != Padding::given) return ceil_div(input, axis.stride);
  const ir::Dim room = input + axis.before + axis.after - axis.span();
  // A window that rounding up adds must not begin in the padding behind the image.
  const ir::Dim extent =
      round_up_ ? min(ceil_div(room, axis.stride) + 1, ceil_div(input + axis.before, axis.stride))
                : floor_div(room, axis.stride) + 1;
  require(!extent.is_constant() || extent.value() > 0, "a window of ", axis.span(),
          " does not fit an axis of ", input, " and its padding");
  return extent;
}

ir::Dims Sliding::result_shape(const ir::Dims& image, const ir::Dim& channels) const {
  ir::Dims shape{image.front()};
  for (const Axis& axis : axes_) shape.push_back(output_extent(axis, image[shape.size()]));
  shape.push_back(channels);
  return shape;
}

bool Sliding::is_pointwise() const {
  return std::ranges::all_of(axes_, [](const Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.before + axis.after == 0;
  });
}

Window Sliding::window(const Shape& image) const {
  Window window;
  const std::array slots{&window.z, &window.y, &window.x};
  for (std::size_t index = 0; index < axes_.size(); ++index) {
    Axis axis = axes_[index];
    const std::int64_t input = image[index + 1];
    require(input <= max_image_extent, "an image's axis is past the limit of ", max_image_extent);
    const std::int64_t output = output_extent(axis, input).value();
    if (padding_ != Padding::given) {
      const auto total =
          std::max<std::int64_t>((output - 1) * axis.stride + axis.span() - input, 0);
      axis.before = padding_ == Padding::same_upper ? total / 2 : total - total / 2;
      axis.after = total - axis.before;
    }
    *slots.at(slots.size() - axes_.size() + index) = {
        to_int32(input),         Divisor(output),       Divisor(axis.kernel), to_int32(axis.stride),
        to_int32(axis.dilation), to_int32(axis.before), to_int32(axis.after)};
  }
  return window;
}

PendingStencil::PendingStencil(Lowering& lowering, const StencilSpec& spec,
                               std::optional<DType> float_type)
    : input(dense_input(lowering, 0, float_type)),
      weights(spec.weights),
      epilogue(lowering, spec.epilogue, float_type),
      result(lowering.allocate_result()),
      outline{.kind = spec.kind,
              .window = spec.window,
              .pixels = to_int32(result.layout.size() / result.shape().back()),
              .channels = Divisor(result.shape().back())} {}

StencilProblem PendingStencil::operator()(Binder& bind) const {
  StencilProblem bound = outline;
  bound.input = bind.read(input);
  if (weights) bound.weights = bind.read(*weights);
  bound.output = bind.write(result);
  bound.epilogue = epilogue(bind);
  return bound;
}

Work PendingStencil::work() const {
  return {weights ? 2.0 * static_cast<double>(result.layout.size()) * outline.window.taps() : 0};
}

constinit decltype(tuned_stencil) tuned_stencil;

View launch_stencil(Lowering& lowering, StencilProblem::Kind kind, const Window& window,
                    const std::optional<View>& weights, const EpilogueSpec& epilogue) {
  Emitter& emit = lowering.emitter();
  const DType dtype = lowering.type().dtype;
  const StencilSpec spec{kind, window, weights, epilogue};
  if (computes_in_float(dtype)) {
    if (const auto result = tuned_stencil(emit.target(), lowering, spec)) return *result;
  }
  const PendingStencil stencil(lowering, spec);
  visit_wide(dtype, [&]<class T>(T) {
    emit.launch([=](Binder& bind) { return portable::Stencil<T>{stencil(bind)}; }, stencil.work());
  });
  return stencil.result;
}

View write_padding(Emitter& emit, const View& image, Window& window, std::int64_t count,
                   const View& filler) {
  Shape before(image.shape().size());
  Shape after(image.shape().size());
  const std::array axes{&window.x, &window.y, &window.z};
  for (std::int64_t index = 0; index < count; ++index) {
    Window::Axis& axis = *axes.at(index);
    axis.input += axis.pad_before + axis.pad_after;
    before.end()[-2 - index] = std::exchange(axis.pad_before, 0);
    after.end()[-2 - index] = std::exchange(axis.pad_after, 0);
  }
  return pad(emit, image, before, after, filler, filler.dtype);
}

}  // namespace syclone::ops
