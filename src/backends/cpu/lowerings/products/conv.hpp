// What the CPU's convolution shares with its gradient and with separable groups.
#pragma once

#include <cstdint>

#include "backends/cpu/lowerings/products/launcher.hpp"
#include "ops/nn/conv.hpp"

namespace syclone::cpu {

/// With fewer channels than this, one tap is too short a sum to run well.
inline constexpr std::int64_t few_channels = 16;

/// Whether each row of a window is better read as one long tap, as its pixels are adjacent.
bool joins_taps(const ops::Conv& conv, const View& image, const Window& window);

/// Pads the rows of `image` with `filler`, and leaves `window` one tap in each row. Returns the
/// number of pixels that this tap then spans.
std::int32_t join_taps(Emitter& emit, View& image, Window& window, const View& filler);

/// `ops::Conv::outline`, with the taps joined if that is better.
ProductProblem outline_conv(const ops::Conv& conv, Lowering& lowering, const GemmLauncher& launcher,
                            View& image);

}  // namespace syclone::cpu
