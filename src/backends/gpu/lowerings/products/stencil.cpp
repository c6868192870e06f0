// Pooling and depthwise convolution on a GPU.
#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/kernels.hpp"
#include "ops/kernels/visit_float.hpp"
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

template <class Stored, int Taps, int Stride>
bool launch_depthwise_as(Emitter& emit, const ops::PendingStencil& stencil) {
  const Window& window = stencil.outline.window;
  if (window.x.kernel.value() != Taps || window.x.stride != Stride ||
      (Stride > 1 && window.x.dilation > 1) ||
      window.y.kernel.value() % Depthwise<Stored, Taps, Stride, 4>::lines != 0)
    return false;
  const auto launch = [&]<class Kernel>(KernelList<Kernel>) {
    emit.launch([=](Binder& bind) { return Kernel{stencil(bind)}; }, stencil.work());
    return true;
  };
  // Few work-items are done sooner with less work each, if a whole window fits their registers.
  if constexpr (Taps <= 5) {
    constexpr std::int64_t few_per_unit = 128;
    if (window.y.kernel.value() == Taps &&
        Depthwise<Stored, Taps, Stride, 4>{stencil.outline}.items() <
            few_per_unit * emit.target().compute_units)
      return launch(KernelList<Depthwise<Stored, Taps, 1, 1>>{});
  }
  if constexpr (Stride == 1 && sizeof(Stored) == 2) {
    // Long runs share more inputs, and pay once they fill the device and are mostly full.
    constexpr std::int64_t items_per_unit = 512;
    const std::int64_t items = Depthwise<Stored, Taps, 1, 8>{stencil.outline}.items();
    if (items >= items_per_unit * emit.target().compute_units &&
        5 * items <= 3 * Depthwise<Stored, Taps, 1, 4>{stencil.outline}.items())
      return launch(KernelList<Depthwise<Stored, Taps, 1, 8>>{});
  }
  return launch(KernelList<Depthwise<Stored, Taps, Stride, 4>>{});
}

bool launch_depthwise(Emitter& emit, const ops::PendingStencil& stencil) {
  const Window& window = stencil.outline.window;
  if (!window.is_flat() || stencil.input.layout.size() == 0 ||
      window.x.dilation > window.x.output.value())
    return false;
  bool is_launched = false;
  visit_float(stencil.input.dtype, [&]<class T>(T) {
    is_launched = launch_depthwise_as<T, 3, 1>(emit, stencil) ||
                  launch_depthwise_as<T, 3, 2>(emit, stencil) ||
                  launch_depthwise_as<T, 5, 1>(emit, stencil) ||
                  launch_depthwise_as<T, 5, 2>(emit, stencil) ||
                  launch_depthwise_as<T, 7, 1>(emit, stencil);
  });
  return is_launched;
}

/// Launches one of the kernels for common windows, or else the general one.
void launch_stencil_kernel(Emitter& emit, const ops::PendingStencil& stencil) {
  const StencilProblem& p = stencil.outline;
  const Window& window = p.window;
  const auto launch = [&]<class Kernel>(KernelList<Kernel>, auto... sizes) {
    emit.launch([=](Binder& bind) { return Kernel{stencil(bind), sizes...}; }, stencil.work());
  };
  if (p.channels.value() % quad != 0) return launch(KernelList<Stencil<1>>{});
  if (p.kind == StencilProblem::Kind::weighted && launch_depthwise(emit, stencil)) return;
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
