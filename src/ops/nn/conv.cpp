#include "ops/nn/conv.hpp"

#include "ir/registry.hpp"
#include "backends/gpu/products.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "ops/movement/view.hpp"

namespace syclone::ops {
namespace {

using ir::Call;

/// The distance between the pixels of an image, if they are evenly spaced.
std::optional<std::int32_t> pixel_stride(const Layout& pixels) {
  const auto run = pixels.reshaped({pixels.size()});
  return run ? std::optional(static_cast<std::int32_t>(run->strides.front())) : std::nullopt;
}

/// Whether the filter changes from run to run, and each output's part of it is one run of floats.
bool changes_in_columns(Lowering& lowering) {
  if (lowering.facts(1).is_fixed) return false;
  const View filter = lowering.input(1);
  const Layout column = filter.layout.axes(1, filter.layout.rank());
  return filter.dtype == DType::float32 && pixel_stride(column) == 1;
}

/// A GPU reads taps in whole vectors, which a few channels would leave mostly empty. So all of a
/// window's taps are laid side by side first.
std::optional<View> convolve_unfolded(const Conv& conv, Lowering& lowering,
                                      const ProductLauncher& launcher, const View& image) {
  constexpr std::int64_t few_channels = 8;
  if (launcher.kernels() != KernelFamily::gpu || conv.groups != 1 || image.layout.rank() != 4 ||
      image.layout.size() == 0 || image.shape().back() >= few_channels)
    return std::nullopt;
  Window window = conv.sliding.window(image.shape());
  if (window.taps() == 1 || window.x.dilation != 1) return std::nullopt;
  const Window::Axis x = window.x;
  const auto lines = gpu::unfold_lines(lowering.emitter(), image, window, lowering.factor_type());
  if (!lines) return std::nullopt;

  View result = lowering.allocate_result();
  ProductProblem p;
  p.n = p.c_row_stride = to_int32(result.shape().back());
  p.m = to_int32(result.layout.size() / p.n);
  p.a_row_stride = to_int32(lines->shape().back());
  p.depth = p.a_row_stride / x.stride * x.kernel.value();
  p.windowed = x.kernel.value() > x.stride;
  p.window = window;
  const RightFactor filter{
      .name = "unfolded filter",
      .arrange = [](const View& view) { return view; },
      .tap_axes = 1,
      .regroup =
          [](Emitter& emit, const View& view) {
            const Extents& shape = view.shape();
            const View dense =
                make_dense(emit, view.with(view.layout.transposed({0, 2, 1, 3})), view.dtype);
            return dense.with(
                dense.layout.reshaped({shape[0], shape[2], shape[1] * shape[3]}).value());
          }};
  launcher.launch(p, *lines, filter, result);
  return result;
}

}  // namespace

ir::Type Conv::infer(const ir::Operands& operands) const {
  const ir::Type& x = operands[0];
  const ir::Type& w = operands[1];
  require(epilogue.quantization || x.dtype == w.dtype, "the image is ", x.dtype, ", but the filter is ",
          w.dtype);
  require(!differ(x.shape.back(), w.shape.back() * groups), "the image has ", x.shape.back(),
          " channels, but the filter expects ", w.shape.back() * groups);
  require(!differ(floor_div(w.shape.front(), groups) * groups, w.shape.front()), w.shape.front(),
          " output channels cannot form ", groups, " groups");
  return {epilogue.quantization ? epilogue.quantization->result : x.dtype,
          sliding.result_shape(x.shape, w.shape.front())};
}

View Conv::depthwise_filter(Lowering& lowering) {
  return lowering.prepared(1, "depthwise filter", [&](Emitter& emit, const View& view) {
    Axes order = all_axes(view.layout.rank());
    std::swap(order.front(), order.back());
    return make_dense(emit, view.with(view.layout.transposed(order)), wide_type(view.dtype));
  });
}

RightFactor Conv::right_factor(std::int64_t rank) const {
  return {.name = concat("filter of ", groups, " groups"),
          .arrange = [groups = groups](const View& view) { return split_axis(view, 0, groups); },
          .tap_axes = rank - 2,
          .batch = {groups}};
}

ProductProblem Conv::outline(Lowering& lowering, const ProductLauncher& launcher,
                             View& image) const {
  using gpu::GemmSchedule;
  Emitter& emit = lowering.emitter();
  const std::int64_t spatial_rank = image.layout.rank() - 2;
  Window window = sliding.window(image.shape());

  std::int32_t joined_taps = 1;
  if (joins_taps(launcher.kernels(), image, window)) {
    image = write_padding(emit, image, window, 1,
                          epilogue.quantization ? lowering.input(2) : zero(emit, DType::float32));
    joined_taps = std::exchange(window.x.kernel, Divisor(1)).value();
  } else if (launcher.kernels() == KernelFamily::gpu && GemmSchedule::mask_bits(window.z) +
                                                                GemmSchedule::mask_bits(window.y) +
                                                                GemmSchedule::mask_bits(window.x) >
                                                            GemmSchedule::max_mask_bits) {
    image = write_padding(emit, image, window, spatial_rank, zero(emit, lowering.factor_type()));
  }
  image = launcher.rows(emit, split_axis(image, spatial_rank + 1, groups), true);

  const Shape shape = lowering.shape();
  const auto channels = static_cast<std::int32_t>(image.shape().back());
  ProductProblem p;
  p.batches = static_cast<std::int32_t>(groups);
  p.m = static_cast<std::int32_t>(element_count(shape) / shape.back());
  p.c_row_stride = static_cast<std::int32_t>(shape.back());
  p.n = p.c_batch_stride = p.bias_batch_stride = p.c_row_stride / p.batches;
  p.depth = channels * joined_taps;
  p.a_row_stride = image.layout.is_dense()
                       ? channels * p.batches
                       : pixel_stride(image.layout.axes(0, spatial_rank + 1)).value_or(0);
  p.a_batch = Indexer({{groups}, {channels}});
  p.windowed = !sliding.is_pointwise();
  p.window = window;
  return p;
}

View Conv::lower(Lowering& lowering) const {
  View image = lowering.input(0);
  if (!uses_gemm(lowering.operands()[1].shape)) {
    return launch_stencil(lowering, StencilProblem::Kind::weighted, sliding.window(image.shape()),
                          depthwise_filter(lowering), epilogue);
  }
  const auto launcher = ProductLauncher::make(lowering, epilogue);
  if (const auto result = convolve_unfolded(*this, lowering, *launcher, image)) return *result;
  ProductProblem problem = outline(lowering, *launcher, image);

  // A residual is laid out like the result, and so ties that to a buffer of its own.
  auto result = launcher->kernels() == KernelFamily::cpu && !epilogue.has_residual ? lowering.destination()
                                                                               : std::nullopt;
  const auto stride = result && result->layout.strides.back() == 1
                          ? pixel_stride(result->layout.axes(0, result->layout.rank() - 1))
                          : std::nullopt;
  if (stride) {
    problem.c_row_stride = *stride;
  } else {
    result = lowering.allocate_result();
  }
  RightFactor filter = right_factor(result->layout.rank());
  if (launcher->kernels() == KernelFamily::cpu && changes_in_columns(lowering)) {
    filter.has_dense_columns = true;
    filter.depth_stride = 1;
  }
  launcher->launch(problem, image, filter, *result);
  return *result;
}

Value Conv::decompose(Value result) const {
  ir::Attributes attributes = sliding.attributes();
  attributes["group"] = groups;
  const Values operands{move_axis(result.input(0), -1, 1), move_axis(result.input(1), -1, 1)};
  return move_axis(ir::standard("Conv", operands, move_axis(result, -1, 1).type(), attributes), 1,
                   -1);
}

namespace {

Value define_conv(const Call& call) {
  const Value w = call[1];
  require(w.rank() >= 3, "expected a filter of at least 3 axes, but its shape is ", w.shape());
  const ir::Dims kernel(w.shape().begin() + 2, w.shape().end());
  const Sliding sliding(call, kernel);
  require(ir::to_dims(call.get("kernel_shape", ir::to_shape(kernel))) == kernel,
          "kernel_shape does not match the filter's shape ", w.shape());
  const std::int64_t groups = call.integer("group", 1);
  require(0 < groups && groups <= max_elements, "group is ", groups,
          ": expected a positive number");
  Value y =
      ir::make<Conv>({move_axis(call[0], 1, -1), move_axis(w, 1, -1)}, sliding, groups, EpilogueSpec{});
  if (const Value bias = call[2]) {
    require(bias.rank() == 1 && !differ(bias.shape().front(), w.shape().front()),
            "expected a bias of the shape [", w.shape().front(), "], but got ", bias.shape());
    y = y + bias;
  }
  return move_axis(y, -1, 1);
}

[[maybe_unused]] const bool has_conv_operators = ir::register_operators({{"Conv", define_conv}});

}  // namespace
}  // namespace syclone::ops
