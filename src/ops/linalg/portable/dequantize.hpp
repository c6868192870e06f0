#pragma once

#include "ops/kernels/quantized_weights.hpp"

namespace syclone::portable {

/// Writes rows of quantised weights as dense floats. An index is a run of the result.
struct Dequantize {
  QuantizedWeights weights;
  /// Null for all rows in their order. Else those that these name, and zeros where there is none.
  Source indices;
  std::int32_t rows = 0;
  Sink output;
  Divisor runs;  ///< Of a row of the result.
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const {
    constexpr int run = QuantizedWeights::run;
    std::uint32_t line = index;
    const int column = runs.peel(line) * run;
    std::int64_t row = indices ? indices.load<std::int64_t>(line) : line;
    if (row < 0) row += rows;
    store_run(output, std::int64_t{index} * run,
              0 <= row && row < rows ? weights.load(row, column) : Floats<run>{});
  }
};

using dequantize_kernels = KernelList<Dequantize>;

}  // namespace syclone::portable
