// Copies operands into the aligned rows that GPU kernels read.
#pragma once

#include <optional>

#include "device/lowering.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::gpu {

/// The order in which a layout's axes lie in memory, outermost first.
Axes memory_order(const Layout& layout);

/// A dense copy in `dtype`, whose rows are padded with zeros to whole vectors.
View stage(Emitter& emit, const View& view, DType dtype);

/// `view` itself if it is of `type` and has aligned rows of whole vectors, and else a staged copy.
View align_rows(Emitter& emit, const View& view, DType type);

/// Whether its rows are contiguous, and are whole aligned vectors.
bool has_rows_of_vectors(const View& view);

/// Copies the rows of each window side by side (a partial im2col), and makes `window` one of a
/// single tap, which reads on from its pixel over the next ones. Does nothing if the copy would be
/// too large.
std::optional<View> unfold_lines(Emitter& emit, const View& image, Window& window, DType type);

}  // namespace syclone::gpu
