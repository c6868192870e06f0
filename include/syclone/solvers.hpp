#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "syclone/tensor.hpp"

namespace syclone {

/// Multiplies `x` by a square matrix or, if `adjoint`, by its conjugate transpose. `x` lies on the
/// solver's device as [row, column, part], with one part for real numbers and two for complex ones.
/// The result has its type and shape, may lie anywhere, and must be complete on return.
using LinearOperator = std::function<Tensor(const Tensor& x, bool adjoint)>;

/// How far a solve got before its `ConvergenceError`.
struct LastIterate {
  Tensor x;  ///< On the host, as [row, right side, part].
  std::int64_t iterations;
  std::vector<double> residuals;  ///< For each right side, the residual's norm over its own.
};

}  // namespace syclone
