// Runs a Krylov solver on a plan's device.
#pragma once

#include <optional>

#include "ops/block_jacobi.hpp"
#include "sparse/krylov.hpp"

namespace syclone::ops {

struct SparseView {
  Pattern pattern;
  ir::View values;
};

struct LinearSystem {
  SparseView matrix;
  Numbers numbers;
  std::optional<SparseView> preconditioner;  ///< Near the inverse.
  std::optional<BlockJacobi::Options> block_jacobi;
};

/// What a solver gives.
struct SolvedViews {
  ir::View x;           ///< [row, right side, part of a number], as the right sides are.
  ir::View iterations;  ///< The most that a right side took.
  ir::View formats;     ///< How many of block-Jacobi's blocks have each.
};

/// Solves for one right side after the other.
SolvedViews iterate(ir::Emitter& emit, const LinearSystem& system,
                    const sparse::KrylovOptions& options, const ir::View& b);

}  // namespace syclone::ops
