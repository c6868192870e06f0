#include "ops/nn/window.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "backends/cpu/conv/depthwise.hpp"
#include "backends/gpu/kernels.hpp"
#include "ops/nn/portable/stencil.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

// Keeps every position in a padded image within 32 bits.
constexpr std::int64_t max_window_attribute = 1 << 14;
constexpr std::int64_t max_image_extent = 1 << 30;

bool is_square(const Window& window, int taps) {
  const auto fits = [&](const Window::Axis& axis) {
    return axis.kernel.value() == taps && axis.dilation == 1 && axis.input > 0;
  };
  return window.is_flat() && fits(window.y) && fits(window.x);
}

bool always_meets_image(const Window::Axis& axis) {
  return axis.pad_before < axis.kernel.value() &&
         (axis.output.value() - 1) * axis.stride - axis.pad_before < axis.input;
}

/// Launches one of the kernels for common windows, or else the general one.
template <class Bind>
void launch_on_gpu(Emitter& emit, const StencilProblem& p, DType input_type,
                   const Bind& problem, const Work& work) {
  const Window& window = p.window;
  const auto launch = [&]<class Kernel>(KernelList<Kernel>, auto... sizes) {
    emit.launch([=](Binder& bind) { return Kernel{problem(bind), sizes...}; }, work);
  };
  if (p.kind == StencilProblem::Kind::weighted && is_square(window, 3) && window.x.stride <= 2) {
    const Divisor runs(ceil_div(window.x.output.value(), gpu::Depthwise<1>::pixels));
    const Divisor quads(p.channels.value() / gpu::quad);
    const auto items = static_cast<std::uint32_t>(p.pixels / window.x.output.value() *
                                                  runs.value() * quads.value());
    if (window.x.stride == 1) return launch(KernelList<gpu::Depthwise<1>>{}, runs, quads, items);
    return launch(KernelList<gpu::Depthwise<2>>{}, runs, quads, items);
  }
  const std::int64_t width = vector_bytes / size_of(input_type);
  if (p.kind == StencilProblem::Kind::maximum && p.channels.value() % width == 0 &&
      always_meets_image(window.y) && always_meets_image(window.x)) {
    const Divisor vectors(p.channels.value() / width);
    if (is_square(window, 2)) return launch(KernelList<gpu::MaxPool<2>>{}, vectors);
    if (is_square(window, 3)) return launch(KernelList<gpu::MaxPool<3>>{}, vectors);
  }
  launch(KernelList<gpu::Stencil>{});
}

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

View launch_stencil(Lowering& lowering, StencilProblem::Kind kind, const Window& window,
                        const std::optional<View>& weights, const EpilogueSpec& epilogue) {
  Emitter& emit = lowering.emitter();
  const Target target = emit.target();
  const DType dtype = lowering.type().dtype;
  const std::int64_t channels = lowering.shape().back();
  const bool tunable = computes_in_float(dtype) && (target.kernels == KernelFamily::cpu
                                                        ? window.taps() <= cpu::Stencil::max_taps
                                                        : channels % gpu::quad == 0);
  const KernelFamily kernels = tunable ? target.kernels : KernelFamily::portable;

  const View x = dense_input(
      lowering, 0, kernels == KernelFamily::cpu ? std::optional(DType::float32) : std::nullopt);
  const PendingEpilogue pending(lowering, epilogue, kernels);
  View result = lowering.allocate_result();
  const auto pixels = static_cast<std::int32_t>(result.layout.size() / channels);
  const auto problem = [=](Binder& bind) {
    return StencilProblem{kind,
                          bind.read(x),
                          weights ? bind.read(*weights) : Source{},
                          bind.write(result),
                          window,
                          pixels,
                          Divisor(channels),
                          pending(bind)};
  };
  const Work work{weights ? 2.0 * static_cast<double>(result.layout.size()) * window.taps()
                              : 0};
  if (kernels == KernelFamily::cpu && weights && cpu::Depthwise::supports(window, channels)) {
    emit.launch(
        [=](Binder& bind) { return cpu::Depthwise(problem(bind), target.compute_units); },
        work);
  } else if (kernels == KernelFamily::cpu) {
    emit.launch([=](Binder& bind) { return cpu::Stencil(problem(bind), target.compute_units); },
                work);
  } else if (kernels == KernelFamily::gpu) {
    launch_on_gpu(emit,
                  {.kind = kind, .window = window, .pixels = pixels, .channels = Divisor(channels)},
                  x.dtype, problem, work);
  } else {
    visit_wide(dtype, [&]<class T>(T) {
      emit.launch([=](Binder& bind) { return portable::Stencil<T>{problem(bind)}; }, work);
    });
  }
  return result;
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
