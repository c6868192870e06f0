// Pooling and depthwise convolution on a GPU.
#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/kernels.hpp"
#include "ops/nn/window.hpp"

namespace syclone::gpu {
namespace {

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
void launch_stencil_kernel(Emitter& emit, const ops::PendingStencil& stencil) {
  const StencilProblem& p = stencil.outline;
  const Window& window = p.window;
  const auto launch = [&]<class Kernel>(KernelList<Kernel>, auto... sizes) {
    emit.launch([=](Binder& bind) { return Kernel{stencil(bind), sizes...}; }, stencil.work());
  };
  if (p.channels.value() % quad != 0) return launch(KernelList<Stencil<1>>{});
  if (p.kind == StencilProblem::Kind::weighted && is_square(window, 3) && window.x.stride <= 2) {
    const Divisor runs(ceil_div(window.x.output.value(), Depthwise<1>::pixels));
    const Divisor quads(p.channels.value() / quad);
    const auto items = static_cast<std::uint32_t>(p.pixels / window.x.output.value() *
                                                  runs.value() * quads.value());
    if (window.x.stride == 1) return launch(KernelList<Depthwise<1>>{}, runs, quads, items);
    return launch(KernelList<Depthwise<2>>{}, runs, quads, items);
  }
  const std::int64_t width = vector_bytes / size_of(stencil.input.dtype);
  if (p.kind == StencilProblem::Kind::maximum && p.channels.value() % width == 0 &&
      always_meets_image(window.y) && always_meets_image(window.x)) {
    const Divisor vectors(p.channels.value() / width);
    if (is_square(window, 2)) return launch(KernelList<MaxPool<2>>{}, vectors);
    if (is_square(window, 3)) return launch(KernelList<MaxPool<3>>{}, vectors);
  }
  launch(KernelList<Stencil<quad>>{});
}

std::optional<View> lower_stencil(Lowering& lowering, const ops::StencilSpec& spec) {
  const ops::PendingStencil stencil(lowering, spec);
  launch_stencil_kernel(lowering.emitter(), stencil);
  return stencil.result;
}

[[maybe_unused]] const bool has_stencils = ops::tuned_stencil.add(kernels, lower_stencil);

}  // namespace
}  // namespace syclone::gpu
