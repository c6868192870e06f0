// Launching a product in tiles, whose sums are split where that fills the device.
#pragma once

#include <memory>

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

/// A method that launches it with up to `splits` parts of k.
std::shared_ptr<const GemmMethod> tiled_method(const TileKernel& kernel, std::int64_t splits,
                                               bool has_fixed_weights = false);

/// SumSplits needs a c without gaps.
inline bool can_split(const ProductProblem& p) { return p.c_row_stride <= p.batches * p.n; }

/// Multiplies by 4-bit weights on the target's joint unit. They stand for b, and their scales and
/// zeros have the type of a.
void launch_packed(Emitter& emit, const ops::PendingProduct& product,
                   const ops::PendingWeights& weights, bool has_fixed_weights);

inline std::int64_t count_tiles(const ProductProblem& p, int rows, int columns) {
  return std::int64_t{p.batches} * ceil_div(p.m, rows) * ceil_div(p.n, columns);
}

}  // namespace syclone::gpu
