// LU with partial pivoting, for dense matrices.
#pragma once

#include "device/kernel_hook.hpp"
#include "ops/build.hpp"
#include "ops/linalg/portable/pivoting.hpp"

namespace syclone::ops {

/// Solves `a x = b` for a vector, or for columns. The batch axes broadcast.
Value solve_dense(Value a, Value b);

template <class T>
inline constinit KernelHook<portable::PivotPanel<T>> tuned_pivot_panel;

}  // namespace syclone::ops
