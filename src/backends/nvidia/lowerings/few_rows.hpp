// `gpu::FewRows` as a method for plain products.
#pragma once

#include "backends/gpu/lowerings/products/launcher.hpp"

namespace syclone::nvidia {

/// Puts it first among `gemms`, if it suits the product.
void add_few_rows(gpu::VendorGemms& gemms, const ops::PendingProduct& product,
                  const gpu::ProductTraits& traits, const Target& target);

}  // namespace syclone::nvidia
