// Matrix products, convolutions and products with 4-bit weights.
#include <array>
#include <cstdint>

#include "backends/gpu/matrix/factor_rows.hpp"
#include "backends/gpu/matrix/store.hpp"
#include "backends/gpu/matrix/tile_product.hpp"
#include "backends/gpu/matrix/words.hpp"

namespace syclone::gpu::matrix {
namespace {

/// A work-item brings the same vector of every `gap`th row.
template <class Unit, class T, class TileShape, Factors Kind>
class FactorLoader {
 public:
  FactorLoader(const Gemm<Unit, T, TileShape, Kind>& gemm, const Place& place, int thread)
      : gemm_(gemm),
        row_(thread / vectors),
        column_(thread % vectors * width),
        first_k_(place.split * gemm.schedule.steps_per_split * Product::depth + column_),
        end_(gemm.problem.k()),
        weight_row_(place.column + row_),
        a_(left_rows<T, a_count, gap, Kind == Factors::windowed>(gemm.problem, gemm.schedule,
                                                                 place.batch, place.row + row_)),
        b_(gemm.problem.b.template as<T>() + gemm.problem.b_batch(place.batch), weight_row_,
           gemm.problem.n, gemm.problem.b_row_stride) {}

  [[gnu::always_inline]] void fetch(int step) {
    fetch_right(step);
    fetch_left(step);
  }

  [[gnu::always_inline]] void fetch_left(int step) {
    const int k = first_k_ + step * Product::depth;
    a_.for_each(k, k < end_,
                [&](int i, const T* from, bool inside) { left_[i] = load_words(from, inside); });
  }

  [[gnu::always_inline]] void fetch_right(int step) {
    const int k = first_k_ + step * Product::depth;
    if constexpr (Kind == Factors::packed) {
#pragma unroll
      for (int i = 0; i < b_count; ++i) {
        right_[i] = k < end_ ? Weights(gemm_.quantized,
                                       sycl::min(weight_row_ + i * gap, gemm_.problem.n - 1), k)
                             : Weights{};
      }
    } else {
      b_.for_each(k, k < end_,
                  [&](int i, const T* from, bool inside) { right_[i] = load_words(from, inside); });
    }
  }

  [[gnu::always_inline]] void commit(T* rows) const {
    const auto at = [&](int row) { return rows + (row_ + row) * Product::row_stride + column_; };
#pragma unroll
    for (int i = 0; i < a_count; ++i) *reinterpret_cast<Words*>(at(i * gap)) = left_[i];
#pragma unroll
    for (int i = 0; i < b_count; ++i)
      *reinterpret_cast<Words*>(at(TileShape::rows + i * gap)) = as_words(right_[i]);
  }

 private:
  using Product = TileProduct<Unit, T, TileShape>;
  using Weights = std::conditional_t<Kind == Factors::packed, NibbleRun<T>, Words>;
  static constexpr int width = vector_bytes / sizeof(T);
  static constexpr int vectors = TileShape::step_bytes / vector_bytes;
  static constexpr int gap = Teams<Unit, TileShape>::group_size / vectors;
  static constexpr int a_count = TileShape::rows / gap;
  static constexpr int b_count = TileShape::columns / gap;
  static_assert(a_count > 0 && b_count > 0);

  static Words as_words(Words words) { return words; }
  static Words as_words(const NibbleRun<T>& run) {
    Floats<width> weights;
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      weights[lane] = sycl::fma(run.in_place(lane), run.scale() * Weights::shift_back(lane),
                                -run.zero() * run.scale());
    }
    return sycl::bit_cast<Words>(convert_run<T>(weights));
  }

  const Gemm<Unit, T, TileShape, Kind>& gemm_;
  int row_;
  int column_;
  int first_k_;
  int end_;
  int weight_row_;
  std::conditional_t<Kind == Factors::windowed, WindowRows<T, a_count, gap>,
                     MatrixRows<T, a_count, gap>>
      a_;
  MatrixRows<T, b_count, gap> b_;
  std::array<Words, a_count> left_;
  std::array<Weights, b_count> right_;
};

}  // namespace

template <class Unit, class T, class TileShape, Factors Kind>
void run(const Gemm<Unit, T, TileShape, Kind>& gemm, const WorkItem& item) {
  using Layout = Teams<Unit, TileShape>;
  const GemmSchedule& schedule = gemm.schedule;
  const Place tile = Place::of(item.group(), schedule, TileShape::rows, TileShape::columns);
  FactorLoader<Unit, T, TileShape, Kind> loader(gemm, tile, item.thread());
  if (!schedule.has_fixed_weights) WorkItem::await_inputs();
  loader.fetch_right(0);
  WorkItem::await_inputs();
  loader.fetch_left(0);
  TileProduct<Unit, T, TileShape> product(item);
  product.add(loader,
              sycl::min(schedule.steps_per_split, ceil_div(gemm.problem.k(), product.depth) -
                                                      tile.split * schedule.steps_per_split));
  product.for_each_band([&](int row, int column, const float* sums, int lane) {
    store_block<Unit::m, Layout::block.columns, Unit::lanes, vector_bytes / sizeof(T)>(
        gemm.problem, {tile.batch, tile.split, tile.row + row, tile.column + column}, sums,
        Layout::band_stride, lane);
  });
}

namespace {

template <class Unit, class T, class... Tiles>
bool register_gemms(List<Tiles...> /*tiles*/) {
  return register_kernels(KernelList<Gemm<Unit, T, Tiles, Factors::plain>...,
                                     Gemm<Unit, T, Tiles, Factors::windowed>...>{});
}

template <class Unit, class T, class... Tiles>
bool register_packed(List<Tiles...> /*tiles*/) {
  return register_kernels(KernelList<Gemm<Unit, T, Tiles, Factors::packed>...>{});
}

template <class T, class... Units>
bool register_half_gemms(List<Units...> /*units*/) {
  return register_gemms<Fma, T>(FmaTiles{}) &&
         ((register_gemms<Units, T>(JointTiles{}) && register_packed<Units, T>(PackedTiles{})) &&
          ...);
}

template <class... Units>
bool register_float_gemms(List<Units...> /*units*/) {
  return (register_gemms<Units, float>(FmaTiles{}) && ...);
}

[[maybe_unused]] const bool has_gemms = register_float_gemms(float_units(CompiledUnits{})) &&
                                        register_half_gemms<Float16>(CompiledUnits{}) &&
                                        register_half_gemms<BFloat16>(CompiledUnits{});

}  // namespace
}  // namespace syclone::gpu::matrix
