// Pooling and depthwise convolution on the CPU.
#include "backends/cpu/conv/depthwise.hpp"
#include "backends/cpu/kernel_set.hpp"
#include "ops/nn/window.hpp"

namespace syclone::cpu {
namespace {

std::optional<View> lower_stencil(Lowering& lowering, const ops::StencilSpec& spec) {
  if (spec.window.taps() > Stencil::max_taps) return std::nullopt;
  Emitter& emit = lowering.emitter();
  const int threads = emit.target().compute_units;
  const ops::PendingStencil stencil(lowering, spec, DType::float32);
  if (spec.weights && Depthwise::supports(spec.window, stencil.outline.channels.value())) {
    emit.launch([=](Binder& bind) { return Depthwise(stencil(bind), threads); }, stencil.work());
  } else {
    emit.launch([=](Binder& bind) { return Stencil(stencil(bind), threads); }, stencil.work());
  }
  return stencil.result;
}

[[maybe_unused]] const bool has_stencils = ops::tuned_stencil.add(kernels, lower_stencil);

}  // namespace
}  // namespace syclone::cpu
