// Products and sums of any mix of dense and sparse tensors, by an equation such as "ij,jk->ik".
#pragma once

#include <string>

#include "ops/build.hpp"

namespace syclone::ops {

/// The result is sparse if it keeps the axis of a sparse vector, or two axes of sparse operands
/// that shared letters join. It has compressed rows if it is a matrix and all of those do.
Value einsum(const std::string& equation, const Values& operands);

}  // namespace syclone::ops
