// The main loop of every tiled product. A step's factors travel into registers while the step
// before is multiplied, which needs no instruction that only one vendor has.
#pragma once

#include "backends/gpu/matrix/sums.hpp"

namespace syclone::gpu::matrix {

template <class Unit, class T, class TileShape>
class TileProduct {
  using Layout = Teams<Unit, TileShape>;

 public:
  static constexpr int depth = TileShape::step_bytes / sizeof(T);
  static constexpr int row_stride = TileShape::row_stride_bytes / sizeof(T);

  [[gnu::always_inline]] explicit TileProduct(const WorkItem& item)
      : member_(item),
        row_(member_.team / teams_across * Layout::block.rows),
        column_(member_.team % teams_across * Layout::block.columns) {
    sums_.clear(member_);
  }

  /// `loader.fetch(step)` starts a step's loads, which the caller has done for the first.
  /// `loader.commit(rows)` writes what they brought as the rows of a, and behind those the rows of
  /// b.
  template <class Loader>
  [[gnu::always_inline]] void add(Loader& loader, int steps) {
    const WorkItem& item = member_.item;
    T* const rows = item.local<T>();
#pragma nounroll
    for (int step = 0; step < steps; ++step) {
      loader.commit(rows);
      item.barrier();
      if (step + 1 < steps) loader.fetch(step + 1);
      sums_.template add<depth>(member_, rows + row_ * row_stride, row_stride,
                                rows + (TileShape::rows + column_) * row_stride, row_stride);
      item.barrier();
    }
  }

  /// Calls `body(row, column, sums, lane)` with each of the team's bands in local memory.
  template <class Body>
  [[gnu::always_inline]] void for_each_band(const Body& body) {
    float* const sums =
        member_.item.template local<float>() + member_.team * Unit::m * Layout::band_stride;
#pragma nounroll
    for (int band = 0; band < Layout::block.rows / Unit::m; ++band) {
      sums_.store(member_, band, sums, Layout::band_stride);
      member_.barrier();
      body(row_ + band * Unit::m, column_, sums, member_.lane);
      member_.barrier();
    }
  }

 private:
  static constexpr int teams_across = TileShape::columns / Layout::block.columns;

  Member<Unit> member_;
  int row_;
  int column_;
  Sums<Unit, T, Layout::block.rows, Layout::block.columns, Right::by_column> sums_;
};

}  // namespace syclone::gpu::matrix
