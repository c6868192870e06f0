// CG, BiCGStab and GMRES, which take their steps for all right sides at once.
#pragma once

#include "ops/solvers/krylov.hpp"

namespace syclone::sparse {

inline constexpr VectorSpace::Vector residual = 2;
inline constexpr VectorSpace::Vector correction = 3;
inline constexpr VectorSpace::Vector first_spare = 4;

struct SideState {
  double goal = 0;  ///< For the residual's norm.
  double left = 0;  ///< That norm before the round.
  std::int64_t iterations = 0;
  bool is_running = false;
  bool has_arrived = false;  ///< By the method's own account of the residual.
};

/// Finds a correction of the running sides' solutions from their residuals, which it uses up. Each
/// side goes on until the method believes that it is done, breaks down or must restart.
void run_round(VectorSpace& space, const KrylovOptions& options, std::vector<SideState>& sides);

}  // namespace syclone::sparse
