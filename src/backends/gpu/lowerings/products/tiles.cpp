#include "backends/gpu/lowerings/products/tiles.hpp"

#include <algorithm>
#include <array>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/units.hpp"

namespace syclone::gpu {
namespace {

/// A problem with too few tiles to fill the device is also split along k, unless c has gaps.
GemmSchedule schedule_tiles(const ProductProblem& p, DType type, const TileKernel& kernel,
                            const Target& target) {
  constexpr std::int32_t min_split_bytes = 512;
  const auto steps = ceil_div<std::int32_t>(p.k(), kernel.step_bytes / size_of(type));
  const std::int64_t capacity = (getenv("SW_CAP") ? atoi(getenv("SW_CAP")) : 2) * target.compute_units / count_tiles(p, kernel.rows, kernel.columns);
  const std::int64_t most = steps / (min_split_bytes / kernel.step_bytes);
  const std::int32_t wanted = std::min(capacity, most) < 3 || p.c_row_stride > p.batches * p.n
                                  ? 1
                                  : to_int32(std::min(capacity, most));
  const std::int32_t steps_per_split = ceil_div(steps, wanted);
  return {Divisor(ceil_div(p.n, kernel.columns)), Divisor(ceil_div(p.m, kernel.rows)),
          Divisor(ceil_div(steps, steps_per_split)), Divisor(p.depth), steps_per_split};
}

void launch_tiles(Emitter& emit, const ops::PendingProduct& product, const TileKernel& kernel,
                  const std::optional<ops::PendingWeights>& weights = {}) {
  const ProductProblem& outline = product.outline;
  const GemmSchedule schedule =
      schedule_tiles(outline, product.a.value().dtype, kernel, emit.target());
  const std::int32_t splits = schedule.splits.value();
  const std::int32_t size = outline.batches * outline.m * outline.n;
  std::optional<View> partial;
  if (splits > 1) partial = emit.allocate(DType::float32, {splits, size});
  emit.launch(
      [=, make = kernel.make](Binder& bind) {
        ProductProblem problem = product(bind);
        if (partial) {
          problem.c = bind.write(*partial);
          problem.epilogue = {};
        }
        return make(problem, schedule, weights ? (*weights)(bind) : QuantizedWeights{});
      },
      ops::work_of(outline));
  if (!partial) return;
  emit.launch([=](Binder& bind) {
    const ProductProblem whole = product(bind);
    return SumSplits{bind.read(*partial).as<float>(), whole.c, whole.epilogue,
                     Divisor(whole.c_row_stride),     size,    splits};
  });
}

class TiledGemm final : public GemmMethod {
 public:
  explicit TiledGemm(const TileKernel& kernel) : kernel_(kernel) {}

  [[nodiscard]] std::string name() const override { return kernel_.name; }
  void launch(Emitter& emit, const ops::PendingProduct& product) const override {
    launch_tiles(emit, product, kernel_);
  }

 private:
  TileKernel kernel_;
};

template <class Unit, class T, class TileShape, matrix::Factors Kind>
Launch make_gemm(const ProductProblem& p, const GemmSchedule& schedule,
                 const QuantizedWeights& weights) {
  return Launch(matrix::Gemm<Unit, T, TileShape, Kind>{p, schedule, weights});
}

/// Those of the tiles that fit into the target's local memory. They must grow in size.
template <class Unit, class T, class... Tiles>
std::vector<TileKernel> list_fitting(matrix::List<Tiles...> /*tiles*/,
                                     const std::array<const char*, sizeof...(Tiles)>& names,
                                     bool is_windowed, const Target& target) {
  using enum matrix::Factors;
  std::vector<TileKernel> fitting;
  const auto add = [&]<class TileShape>(TileShape) {
    if (matrix::Teams<Unit, TileShape>::local_bytes > target.local_bytes) return false;
    fitting.push_back({names.at(fitting.size()), TileShape::rows, TileShape::columns,
                       TileShape::step_bytes,
                       is_windowed ? make_gemm<Unit, T, TileShape, windowed>
                                   : make_gemm<Unit, T, TileShape, plain>});
    return true;
  };
  static_cast<void>((add(Tiles{}) && ...));
  return fitting;
}

template <class Unit, class T>
GemmMethods list_unit_tiles(const ProductProblem& p, const Target& target) {
  const std::size_t size = usual_tile(p, target);
  if constexpr (Unit::is_joint) {
    auto kernels = list_fitting<Unit, T>(
        matrix::JointTiles{}, {"flat tiles", "small tiles", "tall tiles", "large tiles"},
        p.windowed, target);
    if constexpr (std::is_same_v<Unit, matrix::Wmma> && std::is_same_v<T, Float16>) {
      if (getenv("SW_ALL")) for (auto k : list_fitting<Unit, T>(matrix::SweepTiles{}, {"64x64x256s1", "64x64x128s2", "128x128x128s1", "256x128x64s2w8", "256x128x128s2w8", "128x128x128s1w8", "256x64x64s2", "128x64x64s2", "32x64x256s1"}, p.windowed, target)) kernels.push_back(k);
    }
    return as_methods(kernels, p.m <= matrix::FlatTile::rows ? 0 : 1 + size);
  } else {
    return as_methods(list_fitting<Unit, T>(matrix::FmaTiles{},
                                            {"small FMA tiles", "large FMA tiles"}, p.windowed, target),
                      size / 2);
  }
}

std::optional<GemmMethods> list_tiles(const ProductProblem& p, DType type, bool /*allows_tf32*/,
                                      const Target& target) {
  if (!is_half(type)) return list_unit_tiles<matrix::Fma, float>(p, target);
  GemmMethods methods;
  matrix::visit_unit(target, type, [&]<class Unit, class T>(Unit, T) {
    methods = list_unit_tiles<Unit, T>(p, target);
  });
  return methods;
}

template <class Unit, class T, class TileShape>
constexpr TileKernel packed_kernel{"", TileShape::rows, TileShape::columns, TileShape::step_bytes,
                                   make_gemm<Unit, T, TileShape, matrix::Factors::packed>};

[[maybe_unused]] const bool has_tiles = tiled_gemms.add(kernels, list_tiles);

}  // namespace

GemmMethods as_methods(std::span<const TileKernel> kernels, std::size_t usual) {
  GemmMethods methods;
  for (const TileKernel& kernel : kernels) methods.push_back(std::make_shared<TiledGemm>(kernel));
  const auto first = methods.begin() + static_cast<int>(std::min(usual, methods.size() - 1));
  std::rotate(methods.begin(), first, first + 1);
  return methods;
}

void launch_packed(Emitter& emit, const ops::PendingProduct& product,
                   const ops::PendingWeights& weights) {
  using matrix::FlatTile, matrix::SmallTile;
  matrix::visit_unit(emit.target(), product.a.value().dtype, [&]<class Unit, class T>(Unit, T) {
    launch_tiles(emit, product,
                 product.outline.m <= FlatTile::rows ? packed_kernel<Unit, T, FlatTile>
                                                     : packed_kernel<Unit, T, SmallTile>,
                 weights);
  });
}

std::size_t usual_tile(const ProductProblem& p, const Target& target) {
  const bool is_wide = round_up(p.n, 128) * 8 <= round_up(p.n, 64) * 9;
  // With a short k the epilogue dominates, and small tiles hide it better.
  if (p.k() >= 256 && is_wide && count_tiles(p, 128, 128) >= target.compute_units) return 2;
  return p.m > 64 && count_tiles(p, 128, 64) >= target.compute_units ? 1 : 0;
}

}  // namespace syclone::gpu
