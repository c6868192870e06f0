// The tuned CPU kernels. Their bodies are compiled for each instruction set, and pick one at run
// time. All but `Map` take fp32 alone. No result depends on which thread runs which task.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/map.hpp"
#include "kernels/product.hpp"
#include "kernels/reduce.hpp"
#include "kernels/window.hpp"

namespace syclone::cpu {

/// Limits dispatch to `name` ("avx512", "avx2", "baseline") and below, or lifts the limit for "".
/// Returns the instruction set that is then in use. Call it before any weight is packed.
std::string select_instruction_set(const std::string& name);

/// Cuts `total` items into tasks that are worth handing to another thread.
struct Chunks {
  Chunks(std::int64_t total, std::int64_t elements_per_item, int threads);

  [[nodiscard]] std::int64_t count() const { return ceil_div(total, size); }
  [[nodiscard]] std::int64_t begin(std::int64_t task) const { return task * size; }
  [[nodiscard]] std::int64_t end(std::int64_t task) const {
    return (task + 1) * size < total ? (task + 1) * size : total;
  }

  std::int64_t total;
  std::int64_t size;
};

/// A kernel whose tasks are ranges of independent items.
template <class Problem>
struct Chunked {
  Problem problem;
  Chunks chunks;

  [[nodiscard]] std::int64_t tasks() const { return chunks.count(); }
};

/// Runs a program of fusible functions in float.
struct Map : Chunked<MapProblem> {
  static constexpr int tile = 512;

  Map(const MapProblem& problem, int threads)
      : Chunked{problem, {ceil_div<std::int64_t>(problem.count, tile), tile, threads}} {}
  void run(std::int64_t task) const;
};

struct Stencil : Chunked<StencilProblem> {
  static constexpr int max_taps = 1024;

  Stencil(const StencilProblem& problem, int threads)
      : Chunked{problem,
                {problem.pixels, std::int64_t{problem.channels.value()} * problem.window.taps() / 4,
                 threads}} {}
  void run(std::int64_t task) const;
};

struct Normalize : Chunked<NormalizeProblem> {
  Normalize(const NormalizeProblem& problem, int threads)
      : Chunked{problem, {problem.rows, problem.columns, threads}} {}
  void run(std::int64_t task) const;
};

struct Reduce : Chunked<ReduceProblem> {
  static constexpr int strip = 64;  ///< An item is this many of the inner positions.

  Reduce(const ReduceProblem& problem, int threads)
      : Chunked{problem,
                {std::int64_t{problem.outer} * ceil_div(problem.inner, strip),
                 std::int64_t{problem.length} * (problem.inner < strip ? problem.inner : strip),
                 threads}} {}
  void run(std::int64_t task) const;
};

/// The number of columns in a panel, which is the width of the GEMM's register tile.
int panel_width();

struct PackProblem {
  const float* input = nullptr;
  float* output = nullptr;
  Indexer batch_at;
  Indexer k_at;
  std::int32_t column_stride = 0;
  std::int32_t batches = 0;
  std::int32_t n = 0;
  std::int32_t k = 0;
};

/// Lays a right factor out as [batch][panel][k][column], with zeros past the last column.
struct Pack : Chunked<PackProblem> {
  Pack(const PackProblem& problem, int threads)
      : Chunked{problem,
                {std::int64_t{problem.batches} * ceil_div(problem.n, panel_width()),
                 std::int64_t{problem.k} * panel_width(), threads}} {}
  void run(std::int64_t task) const;
};

/// Multiplies rows of `a`, read where they lie, by the packed panels of `b`.
struct Gemm {
  static constexpr int tile_rows = 6;
  static constexpr int max_block_depth = 512;
  static constexpr int max_block_taps = 32;

  Gemm(const ProductProblem& problem, int threads);
  [[nodiscard]] std::int64_t tasks() const {
    return std::int64_t{problem.batches} * row_blocks * column_blocks;
  }
  void run(std::int64_t task) const;

  ProductProblem problem;
  std::int32_t row_blocks = 1;
  std::int32_t column_blocks = 1;
  std::int32_t block_depth = 1;
};

/// Measures the processor's rate of multiply-adds.
struct Peak {
  static constexpr std::int64_t task_fmas = 3 << 22;

  [[nodiscard]] std::int64_t tasks() const { return std::int64_t{64} * threads; }
  [[nodiscard]] double operations() const { return 2.0 * static_cast<double>(task_fmas * tasks()); }
  static void run(std::int64_t task);

  int threads;
};

}  // namespace syclone::cpu
