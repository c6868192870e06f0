// The gradients of pooling and of depthwise convolution.
#pragma once

#include "ops/window.hpp"

namespace syclone::ops {

/// The gradient of the channels-last `image`, given that of a stencil's result. A `weighted` one
/// has a depthwise convolution's `filter`.
ir::Value spread(StencilProblem::Kind kind, const Sliding& sliding, ir::Value seed, ir::Value image,
                 ir::Value filter = {});

/// Gives [tap, channel] in float32, for a dense image and seed.
ir::View launch_depthwise_filter_gradient(ir::Emitter& emit, const ir::View& image,
                                          const ir::View& seed, const Window& window);

}  // namespace syclone::ops
