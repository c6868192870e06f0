// Runs a Krylov solver on a plan's device.
#pragma once

#include <optional>

#include "ops/host/block_jacobi.hpp"
#include "ops/host/krylov.hpp"

namespace syclone::ops {

struct SparseView {
  Pattern pattern;
  View values;
};

struct LinearSystem {
  SparseView matrix;
  Numbers numbers;
  std::optional<SparseView> preconditioner;  ///< Near the inverse.
  std::optional<BlockJacobi::Options> block_jacobi;
};

/// What a solver gives.
struct SolvedViews {
  View x;           ///< [row, right side, part of a number], as the right sides are.
  View iterations;  ///< The most that a right side took.
  View formats;     ///< How many of block-Jacobi's blocks have each.
};

/// Solves for one right side after the other.
SolvedViews iterate(Emitter& emit, const LinearSystem& system, const sparse::KrylovOptions& options,
                    const View& b);

}  // namespace syclone::ops
