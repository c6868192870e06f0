// Products on the tuned GPU kernels.
#pragma once

#include <memory>

#include "ops/product.hpp"

namespace syclone::ops {

std::unique_ptr<ProductLauncher> make_gpu_launcher(ir::Lowering& lowering, const Tail& tail);

}  // namespace syclone::ops
