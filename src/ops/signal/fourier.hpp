// Fourier transforms, and cutting signals into frames for them.
#pragma once

#include "ir/graph.hpp"

namespace syclone::ops {

/// Transforms [..., point, 1 or 2], in float32 or float64, along its points into [..., bin, 2].
/// The inverse one is not scaled. `one_sided` leaves out the bins past the middle.
ir::Value fourier(ir::Value x, bool inverse, bool one_sided = false);

/// From [batch, sample, part] to [batch, frame, sample, part]. Both sizes are vectors of one.
ir::Value frames(ir::Value signal, ir::Value length, ir::Value step);

}  // namespace syclone::ops
