#include "backends/cpu/lowerings/products/conv.hpp"

#include <utility>

#include "backends/cpu/conv/depthwise.hpp"
#include "backends/cpu/kernel_set.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::cpu {
namespace {

/// Whether the filter changes from run to run, and each output's part of it is one run of floats.
bool changes_in_columns(Lowering& lowering) {
  if (lowering.facts(1).is_fixed) return false;
  const View filter = lowering.input(1);
  const Layout column = filter.layout.axes(1, filter.layout.rank());
  return filter.dtype == DType::float32 && ops::even_stride(column) == 1;
}

/// The distance between the pixels of the result's part of a concatenation, if the kernels can
/// write straight into that. They read a residual with the result's strides, which rules it out.
std::optional<std::int32_t> destination_stride(const ops::Conv& conv, const Lowering& lowering) {
  const std::optional<View> part = lowering.destination();
  if (!part || conv.epilogue.has_residual || part->layout.strides.back() != 1) return std::nullopt;
  return ops::even_stride(part->layout.axes(0, part->layout.rank() - 1));
}

/// A product would leave most lanes empty, so one vector holds several groups.
std::optional<View> convolve_narrow_groups(const ops::Conv& conv, Lowering& lowering) {
  const Shape image = ir::to_shape(lowering.operands()[0].shape);
  const Window window = conv.sliding.window(image);
  const std::int64_t width = image.back() / conv.groups;
  if (conv.groups == 1 || conv.epilogue.quantization || conv.epilogue.has_column_scales ||
      image.size() != 4 || lowering.shape().back() != image.back() || element_count(image) == 0 ||
      !Depthwise::supports_groups(window, image.back(), width))
    return std::nullopt;
  const View filter = lowering.prepared(1, "narrow groups", [](Emitter& emit, const View& view) {
    return ops::make_dense(emit, view.with(view.layout.transposed({1, 3, 2, 0})), DType::float32);
  });
  const ops::PendingStencil stencil(
      lowering, {StencilProblem::Kind::weighted, window, filter, conv.epilogue}, DType::float32);
  Emitter& emit = lowering.emitter();
  emit.launch([=, threads = emit.target().compute_units](
                  Binder& bind) { return Depthwise(stencil(bind), threads, to_int32(width)); },
              {stencil.work().operations * static_cast<double>(width)});
  return stencil.result;
}

View lower_conv(const ops::Conv& conv, Lowering& lowering) {
  if (const auto result = convolve_narrow_groups(conv, lowering)) return *result;
  View image = lowering.input(0);
  const GemmLauncher launcher(lowering, conv.epilogue);
  ProductProblem problem = outline_conv(conv, lowering, launcher, image);

  const auto stride = destination_stride(conv, lowering);
  if (stride) problem.c_row_stride = *stride;
  View result = stride ? lowering.place_result() : lowering.allocate_result();
  ops::RightFactor filter = conv.right_factor(result.layout.rank());
  if (changes_in_columns(lowering)) {
    filter.has_dense_columns = true;
    filter.depth_stride = 1;
  }
  launcher.launch(problem, image, filter, result);
  return result;
}

[[maybe_unused]] const bool has_conv = add_lowering(kernels, lower_conv, ops::is_tunable_gemm);

}  // namespace

bool joins_taps(const ops::Conv& conv, const View& image, const Window& window) {
  return conv.groups == 1 && image.shape().back() < few_channels && window.x.dilation == 1 &&
         window.x.kernel.value() > 1;
}

std::int32_t join_taps(Emitter& emit, View& image, Window& window, const View& filler) {
  image = ops::write_padding(emit, image, window, 1, filler);
  return std::exchange(window.x.kernel, Divisor(1)).value();
}

ProductProblem outline_conv(const ops::Conv& conv, Lowering& lowering, const GemmLauncher& launcher,
                            View& image) {
  Emitter& emit = lowering.emitter();
  Window window = conv.sliding.window(image.shape());
  std::int32_t joined = 1;
  if (joins_taps(conv, image, window)) {
    // A quantised image is padded with its zero point.
    joined =
        join_taps(emit, image, window,
                  conv.epilogue.quantization ? lowering.input(2) : ops::zero(emit, DType::float32));
  }
  ProductProblem problem = conv.outline(lowering, launcher, image, window);
  problem.depth *= joined;
  return problem;
}

}  // namespace syclone::cpu
