// Convolution and its filter's gradient on a GPU.
#include "ops/nn/conv.hpp"
#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/products/groups.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "backends/gpu/products.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/outer.hpp"
#include "ops/nn/conv_gradient.hpp"

namespace syclone::gpu {
namespace {

/// The kernels read each tap in whole vectors, which a few channels would leave mostly empty. So
/// all of a window's taps are laid side by side first.
bool gains_from_unfolding(const ops::Conv& conv, const View& image, const Window& window) {
  constexpr std::int64_t few_channels = 8;
  return conv.groups == 1 && image.layout.rank() == 4 && image.layout.size() > 0 &&
         image.shape().back() < few_channels && window.taps() > 1 && window.x.dilation == 1;
}

std::optional<View> convolve_unfolded(const ops::Conv& conv, Lowering& lowering, const View& image,
                                      Window window) {
  if (!gains_from_unfolding(conv, image, window)) return std::nullopt;
  const Window::Axis x = window.x;
  const auto lines = unfold_lines(lowering.emitter(), image, window, lowering.factor_type());
  if (!lines) return std::nullopt;

  View result = lowering.allocate_result();
  ProductProblem p;
  p.n = p.c_row_stride = to_int32(result.shape().back());
  p.m = to_int32(result.layout.size() / p.n);
  p.a_row_stride = to_int32(lines->shape().back());
  p.depth = p.a_row_stride / x.stride * x.kernel.value();
  p.windowed = x.kernel.value() > x.stride;
  p.window = window;
  const ops::RightFactor filter{
      .name = "unfolded filter",
      .arrange = [](const View& view) { return view; },
      .tap_axes = 1,
      .regroup =
          [](Emitter& emit, const View& view) {
            const Extents& shape = view.shape();
            const View dense =
                ops::make_dense(emit, view.with(view.layout.transposed({0, 2, 1, 3})), view.dtype);
            return dense.with(
                dense.layout.reshaped({shape[0], shape[2], shape[1] * shape[3]}).value());
          }};
  ops::ProductLauncher::make(lowering, conv.epilogue)->launch(p, *lines, filter, result);
  return result;
}

/// Whether the kernels can skip a window's padding by themselves.
bool fits_padding_mask(const Window& window) {
  return GemmSchedule::mask_bits(window.z) + GemmSchedule::mask_bits(window.y) +
             GemmSchedule::mask_bits(window.x) <=
         GemmSchedule::max_mask_bits;
}

/// The result's part of a concatenation, if that is whole vectors: a kernel may store all of a
/// row's last. Else rows with gaps that align them, as a copy must follow anyway. Kernels read a
/// residual with the result's strides, which rules out both.
View place_pixels(const ops::Conv& conv, Lowering& lowering) {
  const std::optional<View> part = lowering.destination();
  if (!part || conv.epilogue.has_residual) return lowering.allocate_result();
  const std::int64_t width = vector_bytes / size_of(part->dtype);
  const std::int64_t last = part->layout.rank() - 1;
  const auto stride = ops::even_stride(part->layout.axes(0, last));
  if (stride >= part->shape().back() && *stride % width == 0 && part->is_aligned() &&
      part->shape().back() % width == 0 && part->layout.strides.back() == 1)
    return *part;
  Extents shape = part->shape();
  shape.back() = round_up(shape.back(), width);
  const View rows = lowering.emitter().allocate(part->dtype, shape);
  return rows.with(rows.layout.sliced(last, 0, part->shape().back()));
}

View lower_conv(const ops::Conv& conv, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  View image = lowering.input(0);
  Window window = conv.sliding.window(image.shape());
  // A product with one column would leave its tiles nearly empty.
  if (image.shape().back() == 1 && lowering.shape().back() == 1 && !conv.epilogue.quantization &&
      !conv.epilogue.has_column_scales) {
    return ops::launch_stencil(lowering, StencilProblem::Kind::weighted, window,
                               ops::Conv::depthwise_filter(lowering), conv.epilogue);
  }
  if (const auto result = convolve_unfolded(conv, lowering, image, window)) return *result;
  if (!fits_padding_mask(window)) {
    image = ops::write_padding(emit, image, window, image.layout.rank() - 2,
                               ops::zero(emit, lowering.factor_type()));
  }
  if (conv.groups > 1) return convolve_groups(conv, lowering, image, window);
  const auto launcher = ops::ProductLauncher::make(lowering, conv.epilogue);
  ProductProblem problem = conv.outline(lowering, *launcher, image, window);
  View result = place_pixels(conv, lowering);
  if (problem.m > 1)
    problem.c_row_stride =
        ops::even_stride(result.layout.axes(0, result.layout.rank() - 1)).value();
  launcher->launch(problem, image, conv.right_factor(result.layout.rank()), result);
  return result;
}

bool is_dense_gradient(const ops::FilterGradient& op, const Fit& fit) {
  return ops::computes_in_float(fit.dtype) && !ops::is_depthwise_gradient(op, fit);
}

View lower_filter_gradient(const ops::FilterGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View image = lowering.input(0);
  Window window = op.conv.sliding.window(image.shape());
  const Window::Axis x = window.x;
  const auto lines = gains_from_unfolding(op.conv, image, window)
                         ? unfold_lines(emit, image, window, lowering.factor_type())
                         : std::nullopt;
  if (!lines) return op.lower(lowering);
  // A step of the unfolded lines holds a stride's taps.
  window.x.kernel = Divisor(ceil_div(x.kernel.value(), x.stride));
  const auto rows = [](const View& dense) {
    const std::int64_t width = dense.shape().back();
    return dense.with(dense.layout.reshaped({dense.layout.size() / width, width}).value());
  };
  View sums = ops::launch_outer(emit,
                                {rows(ops::dense_input(lowering, 1)), rows(*lines),
                                 window.taps() > 1 ? std::optional(window) : std::nullopt},
                                lowering.type().dtype, lowering.factor_type(), lowering.storage());
  sums = ops::make_dense(emit, sums, sums.dtype);
  const Extents shape = lowering.shape();
  return sums.with({shape,
                    {sums.layout.strides[0], shape[3], lines->shape().back() / x.stride, 1},
                    sums.layout.offset});
}

[[maybe_unused]] const bool has_conv =
    add_lowering(kernels, lower_conv, ops::is_tunable_gemm) &&
    add_lowering(kernels, lower_filter_gradient, is_dense_gradient) &&
    add_lowering(kernels, ops::lower_depthwise_gradient, ops::is_depthwise_gradient);

}  // namespace
}  // namespace syclone::gpu
