// Copies operands into the aligned rows that GPU kernels read.
#pragma once

#include <optional>

#include "device/lowering.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::ops {

/// A dense copy in `dtype`, whose rows are padded with zeros to whole vectors.
View stage(Emitter& emit, const View& view, DType dtype);

/// `view` as `type`, in aligned rows of whole vectors. They may grow by zeros.
View align_rows(Emitter& emit, const View& view, DType type);

/// Launches `portable::Unfold`, and makes `window` one of a single tap, which reaches from its
/// pixel over the next ones. Does nothing if the result would be too large.
std::optional<View> unfold_lines(Emitter& emit, const View& image, Window& window,
                                     DType type);

}  // namespace syclone::ops
