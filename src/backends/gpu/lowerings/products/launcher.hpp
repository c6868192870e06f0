// Products on the tuned GPU kernels.
#pragma once

#include <memory>

#include "ops/linalg/product.hpp"

namespace syclone::ops {

std::unique_ptr<ProductLauncher> make_gpu_launcher(Lowering& lowering, const EpilogueSpec& epilogue);

}  // namespace syclone::ops
