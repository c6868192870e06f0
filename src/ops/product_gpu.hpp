// Products on the tuned GPU kernels.
#pragma once

#include <memory>

#include "ops/product.hpp"

namespace syclone::ops {

/// `view` as `type`, in aligned rows of whole vectors. They may grow by zeros.
ir::View align_rows(ir::Emitter& emit, const ir::View& view, DType type);

/// Launches `portable::Unfold`, and makes `window` one of a single tap, which reaches from its
/// pixel over the next ones. Does nothing if the result would be too large.
std::optional<ir::View> unfold_lines(ir::Emitter& emit, const ir::View& image, Window& window,
                                     DType type);

std::unique_ptr<ProductLauncher> make_gpu_launcher(ir::Lowering& lowering, const Tail& tail);

}  // namespace syclone::ops
