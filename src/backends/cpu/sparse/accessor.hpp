// The tuned CPU kernels that compute in a wider type than they read.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "ops/kernels/block_jacobi.hpp"

namespace syclone::cpu {

/// An item is one part of a few rows, which share their loads of the vector.
template <class Arithmetic, class Storage>
struct Dots : Chunked<DotsProblem<Arithmetic, Storage>> {
  static constexpr int item_rows = 4;

  void run(std::int64_t task) const;
};

/// An item is a block. It may read a vector's worth past the last one.
template <class T>
struct ApplyBlocks : Chunked<BlockJacobiProblem<T>> {
  void run(std::int64_t task) const;
};

}  // namespace syclone::cpu
