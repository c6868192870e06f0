// Moving elements without computing on them.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels.hpp"

namespace syclone::cpu {

/// Runs of adjacent bytes, whose positions count elements.
struct CopyProblem {
  Source input;
  Sink output;
  Indexer input_at;
  Indexer output_at;
  std::int32_t runs = 0;
  std::int64_t run_bytes = 0;
};

struct Copy : Chunked<CopyProblem> {
  static constexpr std::int64_t min_run_bytes = 32;
  static constexpr std::int64_t piece_bytes = 1 << 15;  ///< An item is at most this much of a run.

  Copy(const CopyProblem& problem, int threads)
      : Chunked{problem,
                {problem.runs * ceil_div(problem.run_bytes, piece_bytes),
                 std::min(problem.run_bytes, piece_bytes) / 4, threads}} {}
  void run(std::int64_t task) const;
};

/// output[row][column] = input[column][row] for each batch.
struct TransposeProblem {
  Source input;
  Sink output;
  Indexer input_at;
  Indexer output_at;
  std::int32_t input_stride = 0;
  std::int32_t output_stride = 0;
  std::int32_t batches = 0;
  std::int32_t rows = 0;
  std::int32_t columns = 0;
};

struct Transpose : Chunked<TransposeProblem> {
  static constexpr int strip = 64;    ///< An item is this many rows,
  static constexpr int piece = 4096;  ///< and this many columns.

  Transpose(const TransposeProblem& problem, int threads)
      : Chunked{problem,
                {std::int64_t{problem.batches} * ceil_div(problem.rows, strip) *
                     ceil_div(problem.columns, piece),
                 std::int64_t{std::min(problem.columns, piece)} * std::min(problem.rows, strip),
                 threads}} {}
  void run(std::int64_t task) const;
};

}  // namespace syclone::cpu
