// Grouped convolution on a GPU.
#pragma once

#include "ops/nn/conv.hpp"

namespace syclone::gpu {

/// On a matrix unit, narrow groups are merged into wide ones whose filters are mostly zeros.
View convolve_groups(const ops::Conv& conv, Lowering& lowering, const View& image,
                     const Window& window);

}  // namespace syclone::gpu
