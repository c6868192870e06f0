// Sums of outer products. Intel's matrix units cannot read a left factor across, so work-items turn
// squares of both factors on their way into local memory.
#include <array>
#include <cstdint>
#include <utility>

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
      : p_(kernel.problem),
        tile_(tile),
        k_(thread % squares_along * side),
        row_(thread / squares_along * side) {
    if (is_left()) {
      const int column = tile.row + row_;
      if (column < p_.m) start_ = p_.a.as<T>() + p_.a_batch(tile.batch) + column;
    } else if (std::uint32_t tap = tile.column + row_ - TileShape::rows;
               std::cmp_less(tap, p_.columns())) {
      start_ = p_.b.as<T>() + p_.b_batch(tile.batch) + kernel.channels.peel(tap);
      shift_ = p_.window.shift(tap);
    }
  }

  [[gnu::always_inline]] void fetch(int step) {
#pragma unroll
    for (int line = 0; line < side; ++line) {
      const int row = tile_.first + step * Product::depth + k_ + line;
      const int at =
          !is_left() && p_.windowed ? p_.window.pixel(p_.window.origin(row), shift_) : row;
      const bool inside = start_ != nullptr && row < tile_.end && at >= 0;
      const int stride = is_left() ? p_.a_row_stride : p_.b_row_stride;
      lines_[line] = load_words(start_ + (inside ? at * stride : 0), inside);
    }
  }

  [[gnu::always_inline]] void commit(T* rows) const {
#pragma unroll
    for (int column = 0; column < side; ++column) {
      Words turned;
#pragma unroll
      for (int word = 0; word < 4; ++word) turned[word] = turned_word(column, word);
      *reinterpret_cast<Words*>(rows + (row_ + column) * Product::row_stride + k_) = turned;
    }
  }

 private:
  using TileShape = Outer<Unit, T>::TileShape;
  using Product = TileProduct<Unit, T, TileShape>;
  static constexpr int side = vector_bytes / sizeof(T);
  static constexpr int squares_along = Product::depth / side;
  static_assert((TileShape::rows + TileShape::columns) / side * squares_along ==
                Outer<Unit, T>::group_size);

  [[nodiscard]] bool is_left() const { return row_ < TileShape::rows; }

  [[nodiscard]] std::uint32_t turned_word(int column, int word) const {
    if constexpr (sizeof(T) == 4) {
      return lines_[word][column];
    } else {
      const std::uint32_t low = lines_[2 * word][column / 2];
      const std::uint32_t high = lines_[2 * word + 1][column / 2];
      return column % 2 == 0 ? (low & 0xFFFFU) | high << 16 : low >> 16 | (high & 0xFFFF0000U);
    }
  }

  const OuterProblem& p_;
  OuterTile tile_;
  int k_;
  int row_;                   ///< In local memory.
  const T* start_ = nullptr;  ///< Null past the factor's edge.
  Window::Point shift_{};
  std::array<Words, side> lines_;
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
      Quad values =
          load_run<quad>(sums + index / quads * Layout::band_stride + index % quads * quad);
#pragma unroll
      for (float& value : values) value *= p.scale;
      store_run(p.c, (matrix * p.m + row) * p.columns() + column, values);
    }
  });
}

namespace {

template <class... Units, class... FloatUnits>
bool register_outers(List<Units...> /*joint*/, List<FloatUnits...> /*for_floats*/) {
  return register_kernels(
      KernelList<Outer<FloatUnits, float>..., Outer<Fma, Float16>, Outer<Fma, BFloat16>,
                 Outer<Units, Float16>..., Outer<Units, BFloat16>...>{});
}

[[maybe_unused]] const bool has_outers =
    register_outers(CompiledUnits{}, float_units(CompiledUnits{}));

}  // namespace
}  // namespace syclone::gpu::matrix
