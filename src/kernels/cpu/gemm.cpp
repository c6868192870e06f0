// Matrix products and convolutions.
//
// A tile of c stays in registers while k advances. Rows of a are broadcast from where they lie,
// through one pointer per row and tap, so a convolution needs no unfolded copy of its input. A
// block of b streams from the L2 cache, while prefetches bring the next one in from memory.
#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int tile_rows = Gemm::tile_rows;
constexpr int tile_vectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int panel = tile_vectors * lanes;
constexpr int unroll = 4;
constexpr int cache_line = 64;

/// What a tap reads in the padding.
constexpr std::array<float, Gemm::max_block_depth> zeros{};

/// One register tile's share of one block of k.
struct Tile {
  const float* const* a;  ///< [segment][row]: each tap of the block is a segment.
  int segments;
  int segment_depth;
  const float* b;
  float* c;
  std::int64_t c_row_stride;
  int columns;
  bool first;                ///< No earlier block has left partial sums in c.
  const Epilogue* epilogue;  ///< Null unless this is the last block.
  std::int64_t column;
  std::int64_t position;
  std::uintptr_t prefetch;
  int prefetch_step;  ///< Bytes per `unroll` steps of k.
};

/// Calls `body(row, vector, count)` for each register, where `count` lanes lie inside c.
template <int Rows, int Vectors, class Body>
HWY_INLINE void for_each_register(int columns, const Body& body) {
  HWY_UNROLL(8)
  for (int row = 0; row < Rows; ++row) {
    HWY_UNROLL(4)
    for (int vector = 0; vector < Vectors; ++vector) {
      body(row, vector, vector + 1 < Vectors ? lanes : columns - vector * lanes);
    }
  }
}

#define SYCLONE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  std::array<std::array<Vec, Vectors>, Rows> sums;
  for_each_register<Rows, Vectors>(
      tile.columns, [&](int row, int vector, int count) SYCLONE_INLINE_LAMBDA {
        sums[row][vector] =
            tile.first ? splat(0) : load(tile.c + row * tile.c_row_stride + vector * lanes, count);
      });

  const float* b = tile.b;
  std::uintptr_t prefetch = tile.prefetch;
  const std::int64_t depth = tile.segment_depth;
  for (int segment = 0; segment < tile.segments; ++segment) {
    std::array<const float*, Rows> a;
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) a[row] = tile.a[segment * tile_rows + row];
    const auto step = [&](std::int64_t k) SYCLONE_INLINE_LAMBDA {
      for_each_register<Rows, Vectors>(panel, [&](int row, int vector, int) SYCLONE_INLINE_LAMBDA {
        sums[row][vector] =
            hn::MulAdd(splat(a[row][k]), hn::Load(tag, b + vector * lanes), sums[row][vector]);
      });
      b += panel;
    };
    std::int64_t k = 0;
    for (; k + unroll <= depth; k += unroll) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may pass the end of b, as a pointer may not.
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
      prefetch += tile.prefetch_step;
      HWY_UNROLL(4)
      for (int offset = 0; offset < unroll; ++offset) step(k + offset);
    }
    for (; k < depth; ++k) step(k);
  }

  float* const c = tile.c;
  const std::int64_t stride = tile.c_row_stride;
  if (tile.epilogue != nullptr) {
    for_each_register<Rows, Vectors>(tile.columns, [&](int row, int vector,
                                                       int count) SYCLONE_INLINE_LAMBDA {
      sums[row][vector] = finish(*tile.epilogue, sums[row][vector], tile.column + vector * lanes,
                                 tile.position + row * stride + vector * lanes, count);
    });
  }
  for_each_register<Rows, Vectors>(
      tile.columns, [&](int row, int vector, int count) SYCLONE_INLINE_LAMBDA {
        store(sums[row][vector], c + row * stride + vector * lanes, count);
      });
}

#undef SYCLONE_INLINE_LAMBDA

/// Indexed by (rows - 1) * tile_vectors + vectors - 1.
constexpr auto tile_kernels = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array{&multiply_tile<Index / tile_vectors + 1, Index % tile_vectors + 1>...};
}
(std::make_integer_sequence<int, tile_rows * tile_vectors>());

/// The part of c that one task computes.
struct Block {
  Block(const Gemm& gemm, std::int64_t task) {
    const ProductProblem& p = gemm.problem;
    const auto share = [](std::int64_t part, std::int64_t parts, int extent, int unit) {
      return static_cast<int>(
          std::min<std::int64_t>(part * ceil_div(extent, unit) / parts * unit, extent));
    };
    const std::int64_t column_block = task % gemm.column_blocks;
    const std::int64_t row_block = task / gemm.column_blocks % gemm.row_blocks;
    batch = static_cast<int>(task / gemm.column_blocks / gemm.row_blocks);
    first_row = share(row_block, gemm.row_blocks, p.m, tile_rows);
    end_row = share(row_block + 1, gemm.row_blocks, p.m, tile_rows);
    first_column = share(column_block, gemm.column_blocks, p.n, panel);
    end_column = share(column_block + 1, gemm.column_blocks, p.n, panel);
    b = p.b.as<float>() + p.b_batch(batch) + std::int64_t{first_column} * p.k();
  }

  int batch;
  int first_row;
  int end_row;
  int first_column;
  int end_column;
  const float* b;
};

/// Finds the rows of a for each tile, within one block of k.
class RowFinder {
 public:
  RowFinder(const ProductProblem& problem, int batch, int k, int block_depth)
      : problem_(problem),
        a_(problem.a.as<float>() + problem.a_batch(batch) + k % problem.depth),
        segments_(std::clamp(std::min(block_depth, problem.k() - k) / problem.depth, 1,
                             Gemm::max_block_taps)),
        segment_depth_(std::min(block_depth, problem.depth - k % problem.depth)) {
    for (int segment = 0; segment < segments_; ++segment) {
      shifts_[segment] = problem.window.shift(k / problem.depth + segment);
    }
  }

  [[nodiscard]] int segments() const { return segments_; }
  [[nodiscard]] int segment_depth() const { return segment_depth_; }

  const float* const* find(int first_row, int rows) {
    const std::int64_t stride = problem_.a_row_stride;
    const Window& window = problem_.window;
    for (int row = 0; row < rows; ++row) {
      if (!problem_.windowed) {
        pointers_[row] = a_ + (first_row + row) * stride;
        continue;
      }
      const Window::Point origin = window.origin(first_row + row);
      for (int segment = 0; segment < segments_; ++segment) {
        const std::int32_t pixel = window.pixel(origin, shifts_[segment]);
        pointers_[segment * tile_rows + row] = pixel < 0 ? zeros.data() : a_ + pixel * stride;
      }
    }
    return pointers_.data();
  }

 private:
  const ProductProblem& problem_;
  const float* a_;
  int segments_;
  int segment_depth_;
  std::array<Window::Point, Gemm::max_block_taps> shifts_;
  std::array<const float*, std::size_t{Gemm::max_block_taps} * tile_rows> pointers_;
};

void run_gemm(const Gemm& gemm, std::int64_t task) {
  const ProductProblem& p = gemm.problem;
  const Block block(gemm, task);
  const std::int64_t total_depth = p.k();
  const int tiles = ceil_div(block.end_row - block.first_row, tile_rows);

  Tile tile{};
  tile.c_row_stride = p.c_row_stride;
  // The tiles of a column share the work of prefetching that panel's next block.
  tile.prefetch_step = std::min(ceil_div<int>(unroll * panel * sizeof(float), tiles), cache_line);
  for (int k = 0; k < total_depth;) {
    RowFinder finder(p, block.batch, k, gemm.block_depth);
    tile.segments = finder.segments();
    tile.segment_depth = finder.segment_depth();
    const int next_k = k + tile.segments * tile.segment_depth;
    const bool last = next_k == total_depth;
    tile.first = k == 0;
    tile.epilogue = last ? &p.epilogue : nullptr;
    auto upcoming =
        reinterpret_cast<std::uintptr_t>(last ? Block(gemm, std::min(task + 1, gemm.tasks() - 1)).b
                                              : block.b + std::int64_t{next_k} * panel);

    for (int row = block.first_row; row < block.end_row; row += tile_rows) {
      const int rows = std::min(tile_rows, block.end_row - row);
      const std::int64_t row_start =
          std::int64_t{block.batch} * p.c_batch_stride + row * tile.c_row_stride;
      tile.a = finder.find(row, rows);
      for (int column = block.first_column; column < block.end_column; column += panel) {
        const std::int64_t panel_start = (column - block.first_column) * total_depth;
        tile.b = block.b + panel_start + std::int64_t{k} * panel;
        tile.prefetch = upcoming + panel_start * sizeof(float);
        tile.columns = std::min(panel, block.end_column - column);
        tile.column = block.batch * p.bias_batch_stride + column;
        tile.position = row_start + column;
        tile.c = p.c.as<float>() + tile.position;
        tile_kernels[(rows - 1) * tile_vectors + (tile.columns - 1) / lanes](tile);
      }
      for (int line = 0; last && line < rows; ++line) {
        finish_stored(p.epilogue,
                      p.c.as<float>() + row_start + line * tile.c_row_stride + block.first_column,
                      block.end_column - block.first_column);
      }
      upcoming += std::int64_t{tile.prefetch_step} * (next_k - k) / unroll;
    }
    k = next_k;
  }
}

void run_pack(const Pack& pack, std::int64_t task) {
  const PackProblem& p = pack.problem;
  const int panels = ceil_div(p.n, panel);
  const std::int64_t stride = p.column_stride;
  for (auto item = pack.chunks.begin(task); item < pack.chunks.end(task); ++item) {
    const std::int64_t column = item % panels * panel;
    const std::int64_t columns = std::min<std::int64_t>(panel, p.n - column);
    const float* input = p.input + p.batch_at(item / panels) + column * stride;
    float* to = p.output + item * panel * p.k;
    for (int k = 0; k < p.k; ++k, to += panel) {
      const float* from = input + p.k_at(k);
      if (columns == panel && stride == 1) {
        for (int lane = 0; lane < panel; lane += lanes) store(load(from + lane), to + lane);
      } else {
        for (int lane = 0; lane < columns; ++lane) to[lane] = from[lane * stride];
        std::fill(to + columns, to + panel, 0.0F);
      }
    }
  }
}

int get_panel_width() { return panel; }

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_gemm);
HWY_EXPORT(run_pack);
HWY_EXPORT(get_panel_width);

void Gemm::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_gemm)(*this, task); }
void Pack::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_pack)(*this, task); }
int panel_width() { return HWY_DYNAMIC_DISPATCH(get_panel_width)(); }

}  // namespace syclone::cpu
#endif
