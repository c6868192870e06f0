// Products with weights of four bits, which stay packed in memory.
#pragma once

#include <cstdint>

#include "backends/cpu/products/gemm.hpp"

namespace syclone::cpu {

/// c = a ((quantized - zero) * scale), with a scale and a zero for each column and block of k.
/// `Pack` has laid all three out, the quantised values as words of eight with the first in the
/// lowest bits.
struct NibbleProblem {
  static constexpr int codes_per_word = 8;
  static constexpr int max_block = 256;

  const float* a = nullptr;  ///< Dense, as is c.
  const std::uint32_t* quantized = nullptr;
  const float* scales = nullptr;
  const float* zeros = nullptr;  ///< Null if all are 8.
  float* c = nullptr;
  std::int32_t m = 0;
  std::int32_t n = 0;
  std::int32_t k = 0;
  std::int32_t block = 0;
};

/// An item is a strip of columns, for a block of rows.
struct NibbleProduct : Chunked<NibbleProblem> {
  static constexpr int strip = 64;
  static constexpr int block_rows = 240;

  NibbleProduct(const NibbleProblem& problem, int threads)
      : Chunked{problem,
                {std::int64_t{ceil_div(problem.m, block_rows)} * ceil_div(problem.n, strip),
                 std::int64_t{problem.k} * strip / 4, threads}} {}
  void run(std::int64_t task) const;
};

}  // namespace syclone::cpu
