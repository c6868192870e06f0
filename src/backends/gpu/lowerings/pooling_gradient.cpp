// The gradient of pooling on a GPU. Its kernels need no work-groups, so they are portable ones.
#include "ops/nn/pooling_gradient.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "device/lowerings.hpp"
#include "ops/nn/portable/pooling_gradient.hpp"

namespace syclone::gpu {
namespace {

/// A work-item has `Width` channels.
template <int Width>
void launch_pooling_gradient(Emitter& emit, const ops::PendingPoolingGradient& pending) {
  static_assert(ops::PendingPoolingGradient::max_taps_of_maximum <=
                portable::FindWinners<Width>::max_taps);
  const Window window = pending.window;
  const Divisor runs(pending.seed.shape().back() / Width);
  std::optional<View> winners;
  if (pending.image) {
    winners = emit.allocate(DType::uint8, pending.seed.shape());
    emit.launch([=, image = *pending.image, winners = *winners](Binder& bind) {
      return portable::FindWinners<Width>{
          bind.read(image), bind.write(winners).as<std::uint8_t>(), window, runs,
          static_cast<std::uint32_t>(winners.layout.size() / Width)};
    });
  }
  emit.launch([=](Binder& bind) {
    return portable::Spread<Width>{
        pending(bind),
        winners ? bind.read(*winners).as<std::uint8_t>() : nullptr,
        {Divisor(window.x.input), Divisor(window.y.input), Divisor(window.z.input)},
        {Divisor(window.x.stride), Divisor(window.y.stride), Divisor(window.z.stride)},
        runs,
        static_cast<std::uint32_t>(pending.result.layout.size() / Width)};
  });
}

View lower_pooling_gradient(const ops::PoolingGradient& op, Lowering& lowering) {
  const ops::PendingPoolingGradient pending(op, lowering);
  if (pending.result.shape().back() % 8 == 0) {
    launch_pooling_gradient<8>(lowering.emitter(), pending);
  } else {
    launch_pooling_gradient<1>(lowering.emitter(), pending);
  }
  return pending.result;
}

[[maybe_unused]] const bool has_pooling_gradient =
    add_lowering(kernels, lower_pooling_gradient, ops::PendingPoolingGradient::supports);

}  // namespace
}  // namespace syclone::gpu
