// Sums of outer products. Intel's matrix units cannot read a left factor across, so work-items turn
// square blocks of both factors on their way into local memory.
#include <array>
#include <cstdint>

#include "backends/gpu/matrix/tile_product.hpp"
#include "backends/gpu/matrix/words.hpp"

namespace syclone::gpu::matrix {
namespace {

/// The part of the problem that one work-group has.
struct OuterTile {
  int batch;
  int row;
  int column;
  int first;  ///< Of the factors' rows, as is the next.
  int end;
};

template <class Unit, class T>
class TurningLoader {
 public:
  TurningLoader(const Outer<Unit, T>& kernel, const OuterTile& tile, int thread)
      : p_(kernel.problem), tile_(tile), k_(thread % blocks_along * side) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Block& block = blocks_[i];
      block.row = (thread + i * Outer<Unit, T>::group_size) / blocks_along * side;
      block.is_left = block.row < TileShape::rows;
      if (block.is_left) {
        const int column = tile.row + block.row;
        block.start = column < p_.m ? p_.a.as<T>() + p_.a_batch(tile.batch) + column : nullptr;
      } else {
        std::uint32_t tap = tile.column + block.row - TileShape::rows;
        const bool exists = tap < static_cast<std::uint32_t>(p_.columns());
        const int channel = kernel.channels.peel(tap);
        block.start = exists ? p_.b.as<T>() + p_.b_batch(tile.batch) + channel : nullptr;
        block.shift = p_.window.shift(tap);
      }
    }
  }

  [[gnu::always_inline]] void fetch(int step) {
#pragma unroll
    for (Block& block : blocks_) {
#pragma unroll
      for (int line = 0; line < side; ++line) {
        const int row = tile_.first + step * Product::depth + k_ + line;
        const int at = !block.is_left && p_.windowed
                           ? p_.window.pixel(p_.window.origin(row), block.shift)
                           : row;
        const bool inside = block.start != nullptr && row < tile_.end && at >= 0;
        const int stride = block.is_left ? p_.a_row_stride : p_.b_row_stride;
        block.lines[line] = load_words(block.start + (inside ? at * stride : 0), inside);
      }
    }
  }

  [[gnu::always_inline]] void commit(T* rows) const {
#pragma unroll
    for (const Block& block : blocks_) {
#pragma unroll
      for (int column = 0; column < side; ++column) {
        Words turned;
#pragma unroll
        for (int word = 0; word < 4; ++word) turned[word] = turned_word(block, column, word);
        *reinterpret_cast<Words*>(rows + (block.row + column) * Product::row_stride + k_) = turned;
      }
    }
  }

 private:
  using TileShape = Outer<Unit, T>::TileShape;
  using Product = TileProduct<Unit, T, TileShape>;
  static constexpr int side = vector_bytes / sizeof(T);
  static constexpr int blocks_along = Product::depth / side;
  static constexpr int count =
      (TileShape::rows + TileShape::columns) / side * blocks_along / Outer<Unit, T>::group_size;

  struct Block {
    std::array<Words, side> lines;
    const T* start;  ///< Null past the factor's edge.
    Window::Point shift{};
    int row;  ///< In local memory.
    bool is_left;
  };

  static std::uint32_t turned_word(const Block& block, int column, int word) {
    if constexpr (sizeof(T) == 4) {
      return block.lines[word][column];
    } else {
      const std::uint32_t low = block.lines[2 * word][column / 2];
      const std::uint32_t high = block.lines[2 * word + 1][column / 2];
      return column % 2 == 0 ? (low & 0xFFFFU) | high << 16 : low >> 16 | (high & 0xFFFF0000U);
    }
  }

  const OuterProblem& p_;
  OuterTile tile_;
  int k_;
  std::array<Block, count> blocks_;
};

}  // namespace

template <class Unit, class T>
void run(const Outer<Unit, T>& kernel, const WorkItem& item) {
  using TileShape = Outer<Unit, T>::TileShape;
  using Layout = Teams<Unit, TileShape>;
  const OuterProblem& p = kernel.problem;
  std::uint32_t group = item.group();
  OuterTile tile{};
  tile.column = kernel.column_tiles.peel(group) * TileShape::columns;
  tile.row = kernel.row_tiles.peel(group) * TileShape::rows;
  const std::int64_t matrix = group;
  tile.batch = kernel.batches.peel(group);
  tile.first = static_cast<int>(group) * p.split_rows;
  tile.end = tile.first + sycl::min(p.split_rows, p.rows - tile.first);

  TurningLoader<Unit, T> loader(kernel, tile, item.thread());
  loader.fetch(0);
  TileProduct<Unit, T, TileShape> product(item);
  product.add(loader, ceil_div(tile.end - tile.first, product.depth));
  product.for_each_band([&](int first_row, int first_column, const float* sums, int lane) {
    constexpr int quads = Layout::block.columns / quad;
    for (int index = lane; index < Unit::m * quads; index += Unit::lanes) {
      const int row = tile.row + first_row + index / quads;
      const int column = tile.column + first_column + index % quads * quad;
      if (row >= p.m || column >= p.columns()) continue;
      Quad values = load_run<quad>(sums + index / quads * Layout::band_stride + index % quads * quad);
#pragma unroll
      for (float& value : values) value *= p.scale;
      store_run(p.c, (matrix * p.m + row) * p.columns() + column, values);
    }
  });
}

namespace {

template <class... Units>
bool register_outers(List<Units...> /*units*/) {
  return register_kernels(KernelList<Outer<Fma, float>, Outer<Fma, Float16>, Outer<Fma, BFloat16>,
                                     Outer<Units, Float16>..., Outer<Units, BFloat16>...>{});
}

[[maybe_unused]] const bool has_outers = register_outers(CompiledUnits{});

}  // namespace
}  // namespace syclone::gpu::matrix
