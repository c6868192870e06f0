// Matrix products and convolutions: one main loop, whose stages cp.async fills.
#include <type_traits>

#include "backends/gpu/matrix/factor_rows.hpp"
#include "backends/gpu/matrix/store.hpp"
#include "backends/nvidia/tiled/fma_tile.hpp"
#include "backends/nvidia/tiled/matrix_unit.hpp"

namespace syclone::gpu {
namespace {

template <class T, class TileShape>
using Multiplier = std::conditional_t<TileShape::on_matrix_unit, TensorMultiplier<T, TileShape>,
                                      FmaMultiplier<T, TileShape>>;

// A work-item copies the same chunk of every `row_gap`th row.
constexpr int row_gap = tile_group_size / row_chunks;

}  // namespace

template <class T, class TileShape, bool Windowed>
void run(const Gemm<T, TileShape, Windowed>& gemm, const WorkItem& item) {
  constexpr int step_depth = row_bytes / sizeof(T);
  constexpr int stages = TileShape::stages;
  constexpr int a_chunks = TileShape::rows * row_chunks;
  constexpr int stage_chunks = a_chunks + TileShape::columns * row_chunks;
  const ProductProblem& p = gemm.problem;
  const GemmSchedule& schedule = gemm.schedule;

  const Place place = Place::of(item.group(), schedule, TileShape::rows, TileShape::columns);
  const int row = item.thread() / row_chunks;
  const int chunk = item.thread() % row_chunks;
  const auto a = left_rows<T, TileShape::rows / row_gap, row_gap, Windowed>(
      p, schedule, place.batch, place.row + row);
  const MatrixRows<T, TileShape::columns / row_gap, row_gap> b(
      p.b.as<T>() + p.b_batch(place.batch), place.column + row, p.n, p.b_row_stride);

  const int total_depth = p.k();
  const int first_step = place.split * schedule.steps_per_split;
  const int steps =
      std::min(schedule.steps_per_split, ceil_div(total_depth, step_depth) - first_step);
  const auto stage = [&](int step) {
    return item.local_memory + static_cast<std::uint32_t>(step) % stages * stage_chunks;
  };
  const auto load = [&](int step) {
    if (step < steps) {
      const int k = (first_step + step) * step_depth + chunk * (step_depth / row_chunks);
      Chunk* to = stage(step) + swizzled(row, chunk);
      const auto copy = [&](int i, const T* from, bool inside) {
        Copier::copy(to + i * row_gap * row_chunks, from, inside);
      };
      a.for_each(k, k < total_depth, copy);
      to += a_chunks;
      b.for_each(k, k < total_depth, copy);
    }
    Copier::end_batch();
  };

  prefetch_weights(p, item, tile_group_size);
  WorkItem::await_inputs();

  Multiplier<T, TileShape> multiplier(item.thread());
#pragma nounroll
  for (int step = 0; step < stages - 1; ++step) load(step);
#pragma nounroll
  for (int step = 0; step < steps; ++step) {
    // Past the barrier this step has arrived, and the last one's stage is free to be refilled.
    Copier::wait<stages - 2>();
    item.barrier();
    multiplier.multiply(stage(step), stage(step) + a_chunks, [&] { load(step + stages - 1); });
  }
  item.barrier();
  multiplier.spill(item.local<float>(), TileShape::sum_stride);
  item.barrier();
  store_block<TileShape::rows, TileShape::columns, tile_group_size, quad>(
      p, place, item.local<float>(), TileShape::sum_stride, item.thread());
}

namespace {

template <class T, class... Tiles>
bool register_gemms() {
  return register_kernels(KernelList<Gemm<T, Tiles, false>..., Gemm<T, Tiles, true>...>{});
}

[[maybe_unused]] const bool has_gemm_kernels =
    register_gemms<float, FmaTile, TallFmaTile, LargeFmaTile, SmallTile, TallTile, LargeTile>() &&
    register_gemms<Float16, SmallTile, TallTile, LargeTile>() &&
    register_gemms<BFloat16, SmallTile, TallTile, LargeTile>();

}  // namespace
}  // namespace syclone::gpu
