// Products of 8-bit factors on Hopper.
#pragma once

#include "ops/linalg/product.hpp"

namespace syclone::nvidia {

/// Whether the kernels take a product with this right factor, whatever its left one is.
bool can_multiply_bytes(const ops::Product& product, const ir::Type& right);

/// Makes products of dequantised float8 factors multiply their codes.
ir::Graph recognise_float8_products(const ir::Graph& graph);

/// Rounds the left factors of those in one kernel, or in the products that compute them.
ir::Graph fuse_float8_rounding(const ir::Graph& graph);

}  // namespace syclone::nvidia
