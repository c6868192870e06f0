// Copies operands into the aligned rows that GPU kernels read.
#pragma once

#include <optional>

#include "graph/lowering.hpp"
#include "kernels/window.hpp"

namespace syclone::ops {

/// A dense copy in `dtype`, whose rows are padded with zeros to whole vectors.
ir::View stage(ir::Emitter& emit, const ir::View& view, DType dtype);

/// `view` as `type`, in aligned rows of whole vectors. They may grow by zeros.
ir::View align_rows(ir::Emitter& emit, const ir::View& view, DType type);

/// Launches `portable::Unfold`, and makes `window` one of a single tap, which reaches from its
/// pixel over the next ones. Does nothing if the result would be too large.
std::optional<ir::View> unfold_lines(ir::Emitter& emit, const ir::View& image, Window& window,
                                     DType type);

}  // namespace syclone::ops
