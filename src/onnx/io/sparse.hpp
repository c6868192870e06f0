// Sparse initializers that are too large to be made dense.
#pragma once

#include "onnx/io/source.hpp"

namespace syclone::interchange {

/// Replaces each matrix of over 2^28 elements that only products read with a node that makes it
/// from its arrays. Those go to `initializers`, the values as "NAME.values".
void keep_large_matrices_sparse(onnx::ModelProto& model, const Store& store,
                                Initializers& initializers);

}  // namespace syclone::interchange
