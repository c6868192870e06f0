// Weights of 2, 4 or 8 bits, as ONNX Runtime's MatMulNBits stores them.
#pragma once

#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/run.hpp"

namespace syclone {

/// A matrix of (code - zero) * scale, with a scale and a zero for each block of a row. A row holds
/// whole blocks, and a byte has its first code in its lowest bits.
struct QuantizedWeights {
  static constexpr int run = 8;  ///< Divides a block.

  /// The weights of a row from `column` on, which is a multiple of `run`.
  [[nodiscard]] Floats<run> load(std::int64_t row, std::uint32_t column) const {
    const std::uint8_t* const first = codes + row * row_bytes + column / run * bits;
    const std::uint64_t word = bits == 4   ? *reinterpret_cast<const std::uint32_t*>(first)
                               : bits == 2 ? *reinterpret_cast<const std::uint16_t*>(first)
                                           : *reinterpret_cast<const std::uint64_t*>(first);
    block.peel(column);
    const float scale = load_run<1>(scales, row * blocks + column)[0];
    const float zero =
        zeros ? load_run<1>(zeros, row * blocks + column)[0] : static_cast<float>(1 << (bits - 1));
    Floats<run> weights;
    SYCLONE_UNROLL
    for (int lane = 0; lane < run; ++lane) {
      const auto code = static_cast<std::int32_t>(word >> lane * bits) & ((1 << bits) - 1);
      weights[lane] = (static_cast<float>(code) - zero) * scale;
    }
    return weights;
  }

  const std::uint8_t* codes = nullptr;
  Source scales;
  Source zeros;  ///< Null if all are in the middle of the range.
  std::int32_t bits = 0;
  Divisor block;
  std::int32_t blocks = 0;  ///< Of a row.
  std::int32_t row_bytes = 0;
};

}  // namespace syclone
