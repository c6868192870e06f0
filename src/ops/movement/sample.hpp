// Reading a tensor at and between its positions. Resizing, warping and region pooling differ only
// in the taps that they compute.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace syclone::ops {

/// Where samples read, and with what weights. The last axis of both holds a sample's taps.
/// A position outside the axis reads zero.
struct Taps {
  ir::Value positions;
  ir::Value weights;
};

/// The two neighbours of each coordinate.
Taps linear_taps(ir::Value coordinates);

/// The four neighbours, under Keys' cubic kernel with the parameter `a`.
Taps cubic_taps(ir::Value coordinates, double a);

/// The kernels behind those two, for any distance.
ir::Value linear_weight(ir::Value distance);
ir::Value cubic_weight(ir::Value distance, double a);

/// The taps of a row-major plane, from those of its two axes. `size` is the inner axis's.
Taps combine(const Taps& outer, const Taps& inner, ir::Value size);

/// Replaces `axis` of `x` with the samples, which are the taps' last but one axis. The taps have
/// one more axis before that if they differ along the first axis of `x`.
ir::Value blend(ir::Value x, std::int64_t axis, const Taps& taps, bool takes_maximum = false);

}  // namespace syclone::ops
