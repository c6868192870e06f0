// How the CPU kernels split their work into tasks.
#include <algorithm>
#include <cmath>

#include "backends/cpu/conv/depthwise.hpp"
#include "backends/cpu/conv/winograd.hpp"
#include "backends/cpu/nn/attention.hpp"
#include "backends/cpu/products/gemm.hpp"
#include "core/error.hpp"

namespace syclone::cpu {
namespace {

// More tasks than threads let a fast thread take over from one that was interrupted.
constexpr std::int64_t tasks_per_thread = 4;

}  // namespace

Chunks::Chunks(std::int64_t total, std::int64_t elements_per_item, int threads) : total(total) {
  constexpr std::int64_t min_task_elements = 4096;
  constexpr std::int64_t max_task_elements = 1 << 22;  // A run can be interrupted between tasks.
  const std::int64_t elements = std::max<std::int64_t>(elements_per_item, 1);
  size = std::clamp(ceil_div(total, tasks_per_thread * threads),
                    ceil_div(min_task_elements, elements), ceil_div(max_task_elements, elements));
}

std::string to_string(const Blocking& blocking) {
  return concat("blocks ", blocking.rows, "x", blocking.columns, "x", blocking.depth);
}

std::vector<Blocking> blockings_for(const ProductProblem& problem) {
  // A block of b and the next one on its way in share the cache. With a short k it is wide, so
  // that c is written in long runs.
  const int columns = problem.k() <= 64    ? 512
                      : problem.k() <= 128 ? 256
                      : problem.k() <= 256 ? 128
                                           : 64;
  return {{240, columns, 1024}, {240, 64, 512}, {240, 128, 256}, {240, 128, 1024}, {480, 256, 512}};
}

Gemm::Gemm(const ProductProblem& problem, const Blocking& blocking, int threads,
           std::int32_t b_depth_stride)
    : problem(problem), b_depth_stride(b_depth_stride) {
  constexpr std::int64_t min_task_fmas = 1 << 16;

  const std::int32_t tiles = ceil_div(problem.m, tile_rows);
  const std::int32_t panels = ceil_div(problem.n, panel_width());
  row_blocks = ceil_div(tiles, blocking.rows / tile_rows);
  column_blocks = ceil_div(panels, blocking.columns / panel_width());

  const std::int64_t fmas = std::int64_t{problem.batches} * problem.m * problem.n * problem.k();
  const std::int64_t wanted =
      threads == 1 ? 1 : std::min(2 * tasks_per_thread * threads, fmas / min_task_fmas);
  const auto is_balanced = [&] {
    return tasks() >= wanted &&
           (wanted < threads || tasks() % threads == 0 || tasks() >= 2 * wanted);
  };
  // Cutting the longer side of a block adds the least memory traffic. But each block of rows packs
  // an unpacked b again.
  while (!is_balanced() && (row_blocks < tiles || column_blocks < panels)) {
    const bool taller = b_depth_stride != 1 && problem.m / row_blocks > problem.n / column_blocks;
    ++(column_blocks == panels || (taller && row_blocks < tiles) ? row_blocks : column_blocks);
  }

  // A block holds whole taps, or an even share of one.
  const std::int32_t taps = problem.window.taps();
  if (problem.depth > blocking.depth) {
    block_depth = ceil_div(problem.depth, ceil_div(problem.depth, blocking.depth));
  } else {
    const std::int32_t fitting = std::min(blocking.depth / problem.depth, max_block_taps);
    block_depth = ceil_div(taps, ceil_div(taps, fitting)) * problem.depth;
  }
}

Outer::Outer(const OuterProblem& problem, int threads)
    : problem(problem),
      row_blocks(ceil_div(problem.m, block_rows)),
      column_blocks(ceil_div(problem.columns(), block_columns)) {
  // Splitting the rows adds a pass over c, and splitting c packs a factor again.
  constexpr int min_split_rows = 1024;
  constexpr int min_side = 64;
  std::int32_t& split_rows = this->problem.split_rows = problem.rows;
  const auto is_balanced = [&] { return tasks() % threads == 0 || tasks() >= 8 * threads; };
  for (int splits = 2; !is_balanced() && problem.rows / splits >= min_split_rows; ++splits)
    split_rows = ceil_div(problem.rows, splits);
  while (!is_balanced()) {
    const int rows = problem.m / (row_blocks + 1);
    const int columns = problem.columns() / (column_blocks + 1);
    if (std::max(rows, columns) < min_side) break;
    ++(rows > columns ? row_blocks : column_blocks);
  }
}

Gemv::Gemv(const ProductProblem& problem, bool is_packed, int threads)
    : problem(problem), is_packed(is_packed), unit(is_packed ? panel_width() : 4) {
  constexpr std::int64_t min_task_weights = 1 << 13;
  // Long runs of memory matter more than spare tasks.
  const std::int64_t wanted =
      std::min<std::int64_t>(ceil_div(2 * threads, problem.batches),
                             std::int64_t{problem.n} * problem.depth / min_task_weights);
  if (problem.n >= 4 * unit * wanted) unit *= 4;
  column_blocks =
      static_cast<std::int32_t>(std::clamp<std::int64_t>(wanted, 1, ceil_div(problem.n, unit)));
}

Winograd::Winograd(const ProductProblem& problem, WinogradTile tile, int threads)
    : direct(problem, blockings_for(problem).front(), 1),
      tile(tile),
      tiles_across(ceil_div(problem.window.x.output.value(), tile.outputs)),
      tiles_down(ceil_div(problem.window.y.output.value(), tile.outputs)),
      tiles(problem.m / problem.window.x.output.value() / problem.window.y.output.value() *
            tiles_across.value() * tiles_down.value()) {
  const std::int64_t tile_floats =
      std::int64_t{tile.positions()} * (problem.depth + 3 * winograd_width());
  const std::int64_t room = scratch_bytes / sizeof(float) / tile_floats;
  const auto most = static_cast<std::int32_t>(std::min<std::int64_t>(max_block_tiles, room));
  column_groups = ceil_div(problem.n, winograd_width());
  tile_blocks = ceil_div(tiles, most);
  // Threads that share a block each transform it, so they get their own while blocks stay large
  // enough to hide the reading of the filter.
  const std::int32_t even = round_up(tile_blocks, threads);
  if (tiles / even >= 2 * tile_rows) tile_blocks = even;
  const auto leaves_threads_idle = [&] {
    return tasks() < threads || 5 * tasks() < 4 * round_up<std::int64_t>(tasks(), threads);
  };
  while (leaves_threads_idle() && tiles / (tile_blocks + 1) >= tile_rows / 2) ++tile_blocks;
}

double Winograd::cost(int threads) const {
  // What a vector costs to transform, at either end, and to read from memory.
  constexpr double input_cost = 9;
  constexpr double output_cost = 7;
  constexpr double memory_cost = 12;
  const ProductProblem& problem = direct.problem;
  const double rows = static_cast<double>(tiles) / tile_blocks;
  const double width = winograd_width();
  const auto own_tasks = static_cast<double>(ceil_div<std::int64_t>(tasks(), threads));
  const double inputs = std::ceil(own_tasks / column_groups) * rows * problem.depth * input_cost;
  const double task =
      width * (rows * output_cost + problem.depth * std::max(rows + memory_cost / 4, memory_cost));
  return (inputs + own_tasks * task) * tile.positions();
}

bool Separable::fits(const Window& window, std::int64_t channels) {
  const std::int64_t pixels =
      std::int64_t{window.y.kernel.value()} * window.x.input + window.x.output.value();
  return Depthwise::supports(window, channels) &&
         pixels * channels * sizeof(float) <= scratch_bytes / 2;
}

bool Separable::pays(const Window& window, std::int64_t images, int threads) {
  // Each thread computes the lines above its first again, and short lines fill no register tile.
  const std::int64_t lines = images * window.y.output.value();
  const std::int64_t repeated =
      std::int64_t{window.y.kernel.value() - window.y.stride} * (threads - 1);
  return window.x.output.value() >= 2 * tile_rows && repeated * 7 <= lines * window.y.stride &&
         lines >= tasks_per_thread * threads;
}

Attention::Attention(const AttentionProblem& problem, int threads, const AttentionSplits& splits)
    : problem(problem), splits(splits), row_blocks(ceil_div(rows(), max_task_rows)) {
  // Each task packs all keys, so rows are split only as far as the threads need.
  constexpr int min_task_rows = 24;
  const auto is_balanced = [&] {
    return tasks() * 8 >= round_up<std::int64_t>(tasks(), threads) * 7;
  };
  while (!is_balanced() && rows() / (row_blocks + 1) >= min_task_rows) ++row_blocks;
}

}  // namespace syclone::cpu
