// Sums of outer products. Both factors are rearranged a block at a time, within the cache, for the
// main loop that all products share.
#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/products/gemm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/outer.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int a_stride = Outer::block_depth + 16;

struct Workspace {
  std::array<float, std::size_t{Outer::block_rows} * a_stride> a;
  std::array<float, std::size_t{Outer::block_columns} * Outer::block_depth> b;
  std::array<float, Outer::block_columns + panel> line;
};

/// Packs what the windows of `depth` rows hold in the given columns.
void pack_windows(const OuterProblem& p, const float* image, int first_row, int depth,
                  const Share& columns, Workspace& memory) {
  struct Piece {
    Window::Point shift;
    int channel;
    int column;
    int size;
  };
  std::array<Piece, Outer::block_columns> pieces;
  int count = 0;
  for (int column = 0; column < columns.size; column += pieces[count++].size) {
    const int channel = (columns.first + column) % p.n;
    pieces[count] = {p.window.shift((columns.first + column) / p.n), channel, column,
                     std::min(p.n - channel, columns.size - column)};
  }
  const std::int64_t panel_stride = std::int64_t{depth} * panel;
  for (int row = 0; row < depth; ++row) {
    const Window::Point origin = p.window.origin(first_row + row);
    float* const panels = &memory.b[std::int64_t{row} * panel];
    for (const Piece& piece : std::span(pieces).first(count)) {
      const std::int64_t pixel = p.window.pixel(origin, piece.shift);
      const float* from = pixel < 0 ? zeros() : image + pixel * p.b_row_stride + piece.channel;
      if (p.n % panel == 0) {
        pack_row(from, piece.size, panels + piece.column / panel * panel_stride, panel_stride);
        continue;
      }
      // A piece's last vector runs into the place of the next.
      for (int index = 0; index < piece.size; index += lanes)
        store(load(from + index, piece.size - index), &memory.line[piece.column + index]);
    }
    if (p.n % panel != 0) pack_row(memory.line.data(), columns.size, panels, panel_stride);
  }
}

void run_outer(const Outer& kernel, std::int64_t task) {
  const OuterProblem& p = kernel.problem;
  const Share columns(task % kernel.column_blocks, kernel.column_blocks, p.columns(), panel);
  task /= kernel.column_blocks;
  const Share rows(task % kernel.row_blocks, kernel.row_blocks, p.m, tile_rows);
  task /= kernel.row_blocks;
  const auto batch = static_cast<std::uint32_t>(task % p.batches);
  const auto first = static_cast<int>(task / p.batches * p.split_rows);
  const int size = std::min(p.split_rows, p.rows - first);

  Workspace& memory = *scratch<Workspace>();
  const float* const a = p.a.as<float>() + p.a_batch(batch) + rows.first;
  const float* const b = p.b.as<float>() + p.b_batch(batch);
  const int blocks = ceil_div(size, Outer::block_depth);
  for (int block = 0; block < blocks; ++block) {
    const Share depth(block, blocks, size, lanes);
    const std::int64_t row = first + depth.first;
    transpose_block(a + row * p.a_row_stride, p.a_row_stride, depth.size, rows.size,
                    memory.a.data(), a_stride);
    if (p.windowed) {
      pack_windows(p, b, first + depth.first, depth.size, columns, memory);
    } else {
      pack_block(b + row * p.b_row_stride + columns.first, p.b_row_stride, 1, depth.size,
                 columns.size, memory.b.data());
    }
    Strips strips{.segment_depth = depth.size,
                  .b = memory.b.data(),
                  .panel_stride = std::int64_t{depth.size} * panel,
                  .c = p.c.as<float>() + (task * p.m + rows.first) * p.columns() + columns.first,
                  .c_stride = p.columns(),
                  .accumulates = block > 0,
                  .finish = {.scale = block + 1 == blocks ? p.scale : 1}};
    // A factor's next block can come in meanwhile if it lies in one piece.
    const std::int64_t next = row + depth.size;
    const float* ahead = strips.b;  // For the sake of c.
    if (block + 1 < blocks && rows.size == p.a_row_stride) {
      ahead = a + next * p.a_row_stride;
    } else if (block + 1 < blocks && columns.size == p.b_row_stride && !p.windowed) {
      ahead = b + next * p.b_row_stride;
    }
    strips.prefetch(ahead, rows.size);
    multiply_rows(strips, memory.a.data(), a_stride, rows.size, columns.size);
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_outer);

void Outer::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_outer)(*this, task); }

}  // namespace syclone::cpu
#endif
