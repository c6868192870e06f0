// Products with quantised weights, which stay packed in memory, and with the weights of experts.
#pragma once

#include "backends/cpu/products/gemm.hpp"

namespace syclone::cpu {

/// Rows of a left factor as int8, with a scale for each block. The values that meet one word of
/// weights are ordered as the planes of its bytes are: first those for the lowest bits.
struct Int8Rows {
  struct Block {
    float scale;
    std::int32_t sum;  ///< Of its values, times minus the middle of the weights' range.
  };

  std::int8_t* values = nullptr;
  Block* blocks = nullptr;
};

/// See `ops::Projection`. `Pack` has laid out each expert's codes as 32-bit words, and its scales
/// and zeros.
struct ProjectionProblem {
  [[nodiscard]] int k() const { return blocks * block; }

  const float* a = nullptr;  ///< Dense rows of whole blocks. Null if `quantized` has them.
  Int8Rows quantized;
  const void* weights = nullptr;  ///< Without bits, they are floats as [expert, n, k].
  const float* scales = nullptr;
  const float* zeros = nullptr;  ///< Null if all are in the middle of the range.
  const std::int64_t* choices = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  float* c = nullptr;
  Activation::Kind gate = Activation::Kind::none;
  std::int32_t m = 0;
  std::int32_t n = 0;  ///< Of one expert's weights, which a gate halves.
  std::int32_t bits = 0;
  std::int32_t block = 0;
  std::int32_t blocks = 0;
};

/// An item is a strip of columns, for a block of rows.
struct Projection : Chunked<ProjectionProblem> {
  static constexpr int strip = 64;
  static constexpr int block_rows = 1024;
  static constexpr int block_unit = 16;  ///< Divides a block.
  static constexpr int max_depth = 1 << 16;

  Projection(const ProjectionProblem& problem, int threads);
  void run(std::int64_t task) const;

  std::int32_t row_blocks;
};

/// Whether `Projection` can take `Int8Rows` for weights of so many bits.
bool multiplies_int8_rows(int bits);

struct QuantizeProblem {
  const float* input = nullptr;
  const float* norm_scale = nullptr;  ///< If set, the rows are RMS-normalised first.
  float epsilon = 0;
  Int8Rows output;
  std::int32_t rows = 0;
  std::int32_t columns = 0;  ///< They are padded with zeros to whole blocks.
  std::int32_t block = 0;
  std::int32_t bits = 0;  ///< Of the weights.
};

struct QuantizeRows : Chunked<QuantizeProblem> {
  QuantizeRows(const QuantizeProblem& problem, int threads)
      : Chunked{problem, {problem.rows, problem.columns, threads}} {}
  void run(std::int64_t task) const;
};

}  // namespace syclone::cpu
