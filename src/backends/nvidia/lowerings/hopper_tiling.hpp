#pragma once

#include <functional>

#include "backends/nvidia/products.hpp"
#include "ops/linalg/product.hpp"

namespace syclone::nvidia {

using PendingBytes = std::function<gpu::ByteProduct(Binder&)>;

/// Launches a product of 8-bit factors on Hopper. All its rows must be aligned to whole vectors.
void launch_byte_product(Emitter& emit, const ops::PendingProduct& product,
                         const PendingBytes& bytes);

}  // namespace syclone::nvidia
