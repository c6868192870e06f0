#pragma once

#include <cstdint>
#include <limits>

#include "ops/kernels/index.hpp"
#include "ops/kernels/sparse.hpp"

namespace syclone::portable {

/// Gives a product with a pruned weight the NaNs that its skipped zeros make of an infinity or a
/// NaN in `x`. The weight ends in a row of stored zeros, whose sums show the columns that hold one.
/// An index is a block of rows in one column.
struct RestoreNans {
  static constexpr std::int32_t block_rows = 64;

  SparseRows<float> weight;
  const float* x = nullptr;
  float* sums = nullptr;
  std::int32_t rows = 0;  ///< Without that of zeros.
  std::int32_t depth = 0;
  std::int32_t x_stride = 0;
  std::int32_t sums_stride = 0;
  Divisor columns;
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const {
    const std::int32_t column = columns.peel(index);
    if (sums[std::int64_t{rows} * sums_stride + column] == 0) return;
    const auto first = static_cast<std::int32_t>(index) * block_rows;
    const std::int32_t size = rows - first < block_rows ? rows - first : block_rows;
    std::uint64_t spared = ~std::uint64_t{0} >> (block_rows - size);
    for (std::int32_t k = 0; k < depth && spared != 0; ++k) {
      if (x[std::int64_t{k} * x_stride + column] * 0 == 0) continue;
      for (std::int32_t row = 0; row < size; ++row) {
        if ((spared >> row & 1) == 0 || holds(first + row, k)) continue;
        spared &= ~(std::uint64_t{1} << row);
        sums[std::int64_t{first + row} * sums_stride + column] =
            std::numeric_limits<float>::quiet_NaN();
      }
    }
  }

  [[nodiscard]] bool holds(std::int32_t row, std::int32_t k) const {
    std::int32_t low = weight.offsets[row];
    for (std::int32_t high = weight.offsets[row + 1]; low < high;) {
      const std::int32_t middle = low + (high - low) / 2;
      if (weight.indices[middle] == k) return true;
      if (weight.indices[middle] < k) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return false;
  }
};

using pruned_kernels = KernelList<RestoreNans>;

}  // namespace syclone::portable
