// How the CPU kernels split their work into tasks.
#include <algorithm>

#include "kernels/cpu/kernels.hpp"

namespace syclone::cpu {
namespace {

// More tasks than threads let a fast thread take over from one that was interrupted.
constexpr std::int64_t tasks_per_thread = 4;

}  // namespace

Chunks::Chunks(std::int64_t total, std::int64_t elements_per_item, int threads) : total(total) {
  constexpr std::int64_t min_task_elements = 4096;
  size = std::max(ceil_div(total, tasks_per_thread * threads),
                  ceil_div(min_task_elements, std::max<std::int64_t>(elements_per_item, 1)));
}

Gemm::Gemm(const ProductProblem& problem, int threads) : problem(problem) {
  // A block of b, the next one on its way in, and a block of c share the L2 cache.
  constexpr int block_columns = 64;
  constexpr int block_tiles = 40;
  constexpr std::int64_t min_task_fmas = 1 << 16;

  const std::int32_t tiles = ceil_div(problem.m, tile_rows);
  const std::int32_t panels = ceil_div(problem.n, panel_width());
  row_blocks = ceil_div(tiles, block_tiles);
  column_blocks = ceil_div(panels, std::max(block_columns / panel_width(), 1));

  const std::int64_t fmas = std::int64_t{problem.batches} * problem.m * problem.n * problem.k();
  const std::int64_t wanted =
      threads == 1 ? 1 : std::min(tasks_per_thread * threads, fmas / min_task_fmas);
  const auto is_balanced = [&] {
    return tasks() >= wanted &&
           (wanted < threads || tasks() % threads == 0 || tasks() >= 4 * wanted);
  };
  // Cutting the longer side of a block adds the least memory traffic.
  while (!is_balanced() && (row_blocks < tiles || column_blocks < panels)) {
    const bool taller = problem.m / row_blocks > problem.n / column_blocks;
    ++(column_blocks == panels || (taller && row_blocks < tiles) ? row_blocks : column_blocks);
  }

  // A block holds whole taps, or an even share of one.
  const std::int32_t taps = problem.window.taps();
  if (problem.depth > max_block_depth) {
    block_depth = ceil_div(problem.depth, ceil_div(problem.depth, max_block_depth));
  } else {
    const std::int32_t fitting = std::min(max_block_depth / problem.depth, max_block_taps);
    block_depth = ceil_div(taps, ceil_div(taps, fitting)) * problem.depth;
  }
}

}  // namespace syclone::cpu
