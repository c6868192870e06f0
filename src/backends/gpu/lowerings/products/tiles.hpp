// Launching a product in tiles, whose sums are split where that fills the device.
#pragma once

#include <optional>

#include "backends/gpu/lowerings/products/launcher.hpp"
#include "backends/gpu/products.hpp"
#include "ops/linalg/quantized_weights.hpp"

namespace syclone::gpu {

/// A kernel, as far as its schedule depends on it.
struct TileKernel {
  const char* name;
  int rows;
  int columns;
  int step_bytes;
  Launch (*make)(const ProductProblem&, const GemmSchedule&, const QuantizedWeights&);
};

/// Their methods, with that of `kernels[usual]` first.
GemmMethods as_methods(std::span<const TileKernel> kernels, std::size_t usual);

/// Multiplies by 4-bit weights on the target's joint unit. They stand for b, and their scales and
/// zeros have the type of a.
void launch_packed(Emitter& emit, const ops::PendingProduct& product,
                   const ops::PendingWeights& weights);

inline std::int64_t count_tiles(const ProductProblem& p, int rows, int columns) {
  return std::int64_t{p.batches} * ceil_div(p.m, rows) * ceil_div(p.n, columns);
}

/// Of tiles of 64 x 64, 128 x 64 and 128 x 128, the number of the largest that still gives every
/// compute unit work, and that is not mostly empty.
std::size_t usual_tile(const ProductProblem& p, const Target& target);

}  // namespace syclone::gpu
