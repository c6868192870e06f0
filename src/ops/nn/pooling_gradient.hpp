// The gradients of pooling and of depthwise convolution.
#pragma once

#include "ops/nn/window.hpp"

namespace syclone::ops {

/// The gradient of the channels-last `image`, given that of a stencil's result. A `weighted` one
/// has a depthwise convolution's `filter`.
ir::Value spread(StencilProblem::Kind kind, const Sliding& sliding, ir::Value seed, ir::Value image,
                 ir::Value filter = {});

/// Gives [tap, channel] in float32, for a dense image and seed.
View launch_depthwise_filter_gradient(Emitter& emit, const View& image,
                                          const View& seed, const Window& window);

}  // namespace syclone::ops
