// The tuned CPU kernel for strided products.
#pragma once

#include <cstdint>

#include "ops/kernels/strided.hpp"

namespace syclone::cpu {

/// A task has a block of c, and packs what it needs of the factors as it comes to it.
template <class T>
struct StridedProduct {
  static constexpr int block_rows = 384;
  static constexpr int block_depth = 256;
  static constexpr int packed_size = (384 << 10) / sizeof(T);  ///< Of b. It stays in the L2 cache.
  static constexpr int column_unit = 256 / sizeof(T);          ///< Whole panels, on any processor.

  StridedProduct(const StridedProblem<T>& problem, int threads);
  [[nodiscard]] std::int64_t tasks() const {
    return std::int64_t{problem.batches} * row_blocks * column_blocks;
  }
  void run(std::int64_t task) const;

  StridedProblem<T> problem;
  std::int32_t row_blocks;
  std::int32_t column_blocks;
};

}  // namespace syclone::cpu
