// The Cholesky factor of dense matrices, and solving with dense triangles.
#pragma once

#include "ops/linalg/sweep.hpp"

namespace syclone::ops {

/// Solves `a x = b` with one triangle of the dense matrices `a`. The batch axes broadcast.
Value solve_dense_triangle(Value a, Value b, bool lower, bool unit_diagonal);

/// The same in place, for views of one type and with the same batch axes.
void launch_triangle_solve(Emitter& emit, const View& a, const View& x, bool lower,
                           bool unit_diagonal);

/// Takes the finished columns of a Cholesky factor out of later ones.
void update_factor(Emitter& emit, const View& l, Span done, Span later);

/// Factorises dense matrices in place, but for their upper triangles. The last argument is the
/// fault for one that is not positive definite.
extern Hook<bool(Emitter&, const View& l, std::int32_t fault)> tuned_cholesky;

}  // namespace syclone::ops
