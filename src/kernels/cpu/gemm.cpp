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

/// The share of one block of k that a row of register tiles has, one tile for each panel.
struct Strip {
  const float* const* a;  ///< [segment][row]: each tap of the block is a segment.
  int segments;
  int segment_depth;
  const float* b;
  std::int64_t panel_stride;
  int panels;
  float* c;
  std::int64_t c_row_stride;
  bool first;                ///< No earlier block has left partial sums in c.
  const Epilogue* epilogue;  ///< Null unless this is the last block.
  std::int64_t column;
  std::int64_t position;
  std::int64_t prefetch_distance;  ///< In bytes, from b.
  std::int64_t prefetch_step;      ///< Bytes per `unroll` steps of k.

  void skip(int count) {
    b += count * panel_stride;
    c += count * panel;
    column += count * panel;
    position += count * panel;
  }
};

template <int Rows, int Vectors>
HWY_INLINE void multiply_tile(const Strip& strip, const float* b, Registers<Rows, Vectors>& sums) {
  auto prefetch = reinterpret_cast<std::uintptr_t>(b) + strip.prefetch_distance;
  const std::int64_t depth = strip.segment_depth;
  for (int segment = 0; segment < strip.segments; ++segment) {
    std::array<const float*, Rows> a;
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) a[row] = strip.a[segment * tile_rows + row];
    const auto step = [&](std::int64_t k) SYCLONE_INLINE_LAMBDA {
      sums.for_each([&](Vec& sum, int row, int column) SYCLONE_INLINE_LAMBDA {
        accumulate(sum, splat(a[row][k]), hn::Load(tag, b + column));
      });
      b += panel;
    };
    std::int64_t k = 0;
    for (; k + unroll <= depth; k += unroll) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may pass the end of b, as a pointer may not.
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
      prefetch += strip.prefetch_step;
      HWY_UNROLL(4)
      for (int offset = 0; offset < unroll; ++offset) step(k + offset);
    }
    for (; k < depth; ++k) step(k);
  }
}

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_strip(const Strip& strip) {
  for (int index = 0; index < strip.panels; ++index) {
    float* const c = strip.c + index * panel;
    Registers<Rows, Vectors> sums;
    sums.fill(0);
    multiply_tile(strip, strip.b + index * strip.panel_stride, sums);
    if (!strip.first) {
      sums.for_each([&](Vec& sum, int row, int column) SYCLONE_INLINE_LAMBDA {
        sum = hn::Add(sum, load(c + row * strip.c_row_stride + column));
      });
    }
    if (strip.epilogue != nullptr) {
      sums.finish(*strip.epilogue, strip.column + index * panel, strip.position + index * panel,
                  strip.c_row_stride);
    }
    sums.store_to(c, strip.c_row_stride);
  }
}

/// Indexed by (rows - 1) * tile_vectors + vectors - 1.
constexpr auto strip_kernels = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array{&multiply_strip<Index / tile_vectors + 1, Index % tile_vectors + 1>...};
}(std::make_integer_sequence<int, tile_rows * tile_vectors>());

/// A last panel that ends inside a vector goes through a buffer, so that tiles need no masks.
void multiply_ragged(const Strip& strip, int rows, int columns) {
  HWY_ALIGN std::array<float, std::size_t{tile_rows} * panel> buffer;
  Strip whole = strip;
  whole.c = buffer.data();
  whole.c_row_stride = panel;
  whole.first = true;
  whole.epilogue = nullptr;
  strip_kernels[(rows - 1) * tile_vectors + columns / lanes](whole);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; column += lanes) {
      const std::int64_t offset = row * strip.c_row_stride + column;
      const int count = columns - column;
      const Vec earlier = strip.first ? splat(0) : load(strip.c + offset, count);
      Registers<1, 1> sum{hn::Add(earlier, load(&buffer[row * panel + column]))};
      if (strip.epilogue != nullptr)
        sum.finish(*strip.epilogue, strip.column + column, strip.position + offset, 0, count);
      sum.store_to(strip.c + offset, 0, count);
    }
  }
}

/// Uses `strip` up.
HWY_INLINE void multiply(Strip& strip, int rows, int columns) {
  strip.panels = columns / panel;
  if (strip.panels > 0) strip_kernels[rows * tile_vectors - 1](strip);
  const int rest = columns % panel;
  if (rest == 0) return;
  strip.skip(std::exchange(strip.panels, 1));
  if (rest % lanes != 0) return multiply_ragged(strip, rows, rest);
  strip_kernels[(rows - 1) * tile_vectors + rest / lanes - 1](strip);
}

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
    if (problem_.windowed) {
      find_in_windows(first_row, rows);
    } else {
      for (int row = 0; row < rows; ++row) pointers_[row] = at(first_row + row);
    }
    return pointers_.data();
  }

 private:
  [[nodiscard]] const float* at(std::int64_t row) const { return a_ + row * problem_.a_row_stride; }

  /// Goes through the rows in runs that share a line of the image.
  void find_in_windows(int first_row, int rows) {
    const Window& window = problem_.window;
    for (int row = 0; row < rows;) {
      const Window::Point origin = window.origin(first_row + row);
      std::uint32_t line = first_row + row;
      const int run = std::min(rows - row, window.x.output.value() - window.x.output.peel(line));
      for (int segment = 0; segment < segments_; ++segment) {
        const Window::Point& shift = shifts_[segment];
        const std::int32_t start =
            window.pixel({origin.image, origin.z, origin.y, -shift.x}, shift);
        const float** pointers = &pointers_[segment * tile_rows + row];
        for (int step = 0, x = origin.x + shift.x; step < run; ++step, x += window.x.stride) {
          pointers[step] = start >= 0 && window.x.contains(x) ? at(start + x) : zeros.data();
        }
      }
      row += run;
    }
  }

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

  const int columns = block.end_column - block.first_column;

  Strip strip{};
  strip.c_row_stride = p.c_row_stride;
  strip.panel_stride = total_depth * panel;
  // The tiles of a column share the work of prefetching that panel's next block.
  strip.prefetch_step = std::min(ceil_div<int>(unroll * panel * sizeof(float), tiles), cache_line);
  for (int k = 0; k < total_depth;) {
    RowFinder finder(p, block.batch, k, gemm.block_depth);
    strip.segments = finder.segments();
    strip.segment_depth = finder.segment_depth();
    const int next_k = k + strip.segments * strip.segment_depth;
    const bool last = next_k == total_depth;
    strip.first = k == 0;
    strip.epilogue = last ? &p.epilogue : nullptr;
    const float* b = block.b + std::int64_t{k} * panel;
    const float* upcoming = last ? Block(gemm, std::min(task + 1, gemm.tasks() - 1)).b
                                 : block.b + std::int64_t{next_k} * panel;
    strip.prefetch_distance = (upcoming - b) * static_cast<int>(sizeof(float));

    for (int row = block.first_row; row < block.end_row; row += tile_rows) {
      const int rows = std::min(tile_rows, block.end_row - row);
      strip.a = finder.find(row, rows);
      strip.b = b;
      strip.column = block.batch * p.bias_batch_stride + block.first_column;
      strip.position = std::int64_t{block.batch} * p.c_batch_stride + row * strip.c_row_stride +
                       block.first_column;
      float* const c = strip.c = p.c.as<float>() + strip.position;
      multiply(strip, rows, columns);
      for (int line = 0; last && line < rows; ++line)
        finish_stored(p.epilogue, c + line * strip.c_row_stride, columns);
      strip.prefetch_distance += strip.prefetch_step * (next_k - k) / unroll;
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
