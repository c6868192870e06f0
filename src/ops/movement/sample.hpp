// Reading a tensor at and between its positions. Resizing, warping and region pooling differ only
// in the taps that they compute.
#pragma once

#include <vector>

#include "device/kernel_hook.hpp"
#include "ir/graph.hpp"
#include "ops/movement/portable/sample.hpp"

namespace syclone::ops {

/// Where samples read, and with what weights. A position outside the axis reads zero.
struct Taps {
  ir::Value positions;
  ir::Value weights;

  /// The axis of both that holds a sample's taps: the last, or the first. Many samples are computed
  /// faster with the first, as element-wise kernels then have long rows.
  std::int64_t axis = -1;
};

/// The two neighbours of each coordinate.
Taps linear_taps(ir::Value coordinates, std::int64_t axis = -1);

/// The four neighbours, under Keys' cubic kernel with the parameter `a`.
Taps cubic_taps(ir::Value coordinates, double a, std::int64_t axis = -1);

/// The kernels behind those two, for any distance.
ir::Value linear_weight(ir::Value distance);
ir::Value cubic_weight(ir::Value distance, double a);

/// The taps of a row-major plane, from those of its two axes. `size` is the inner axis's.
Taps combine(const Taps& outer, const Taps& inner, ir::Value size);

/// Replaces `axis` of `x` with the samples, which the taps have one more axis for. They have
/// a third before that one if they differ along the first axis of `x`.
ir::Value blend(ir::Value x, std::int64_t axis, const Taps& taps, bool takes_maximum = false);

extern KernelHook<portable::Blend<float>> tuned_blend;

}  // namespace syclone::ops
