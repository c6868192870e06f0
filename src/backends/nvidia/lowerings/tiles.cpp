// Chooses the products whose tiles cp.async feeds.
#include "backends/nvidia/tiles.hpp"

#include <algorithm>
#include <array>

#include "backends/gpu/lowerings/products/outer.hpp"
#include "backends/gpu/lowerings/products/tiles.hpp"
#include "backends/nvidia/kernel_set.hpp"

namespace syclone::nvidia {
namespace {

template <class T, class TileShape>
constexpr gpu::TileKernel tile_kernel(const char* name) {
  return {name, TileShape::rows, TileShape::columns, gpu::row_bytes,
          [](const ProductProblem& p, const gpu::GemmSchedule& schedule, const QuantizedWeights&) {
            return p.windowed ? Launch(gpu::Gemm<T, TileShape, true>{p, schedule})
                              : Launch(gpu::Gemm<T, TileShape, false>{p, schedule});
          }};
}

template <class T>
constexpr std::array tensor_tiles{tile_kernel<T, gpu::SmallTile>("small tiles"),
                                  tile_kernel<T, gpu::TallTile>("tall tiles"),
                                  tile_kernel<T, gpu::LargeTile>("large tiles")};

constexpr std::array fma_tiles{tile_kernel<float, gpu::FmaTile>("small FMA tiles"),
                               tile_kernel<float, gpu::TallFmaTile>("tall FMA tiles"),
                               tile_kernel<float, gpu::LargeFmaTile>("large FMA tiles")};

/// Of a small, a tall and a large tile, the largest that still gives every multiprocessor work, and
/// that is not mostly empty. With a short k the epilogue dominates, and small tiles hide it better.
int usual_size(const ProductProblem& p, std::int64_t units) {
  using gpu::LargeTile, gpu::TallTile;
  const bool is_wide =
      round_up(p.n, LargeTile::columns) * 8 <= round_up(p.n, TallTile::columns) * 9;
  if (p.k() >= 256 && is_wide && gpu::count_tiles(p, LargeTile::rows, LargeTile::columns) >= units)
    return 2;
  const bool fills = gpu::count_tiles(p, TallTile::rows, TallTile::columns) >= units;
  return p.m > gpu::SmallTile::rows && fills ? 1 : 0;
}

/// A problem with too few tiles to fill the device is also split along k.
std::int64_t count_splits(const ProductProblem& p, DType type, const gpu::TileKernel& kernel,
                          std::int64_t units) {
  constexpr int min_split_steps = 4;
  const std::int64_t splits =
      std::min(2 * units / gpu::count_tiles(p, kernel.rows, kernel.columns),
               ceil_div<std::int64_t>(p.k(), gpu::row_bytes / size_of(type)) / min_split_steps);
  return splits >= 3 && gpu::can_split(p) ? splits : 1;
}

std::optional<gpu::GemmMethods> list_tiles(const ProductProblem& p, DType type, bool allows_tf32,
                                           const gpu::ProductTraits& /*traits*/,
                                           const Target& target) {
  gpu::GemmMethods methods;
  for (const gpu::TileKernel& kernel : type == DType::float16    ? tensor_tiles<Float16>
                                       : type == DType::bfloat16 ? tensor_tiles<BFloat16>
                                       : allows_tf32             ? tensor_tiles<float>
                                                                 : fma_tiles)
    methods.push_back(
        gpu::tiled_method(kernel, count_splits(p, type, kernel, target.compute_units)));
  std::swap(methods.front(), methods[usual_size(p, target.compute_units)]);
  return methods;
}

std::optional<View> launch_outer_tiles(Emitter& emit, const ops::OuterFactors& factors, DType type,
                                       DType storage) {
  const auto launch = type == DType::float16    ? gpu::launch_outer_as<gpu::Outer<Float16, true>>
                      : type == DType::bfloat16 ? gpu::launch_outer_as<gpu::Outer<BFloat16, true>>
                                                : gpu::launch_outer_as<gpu::Outer<float, false>>;
  return launch(emit, factors, type, storage);
}

[[maybe_unused]] const bool has_tiles =
    gpu::tiled_gemms.add(kernels, list_tiles) && ops::tuned_outer.add(kernels, launch_outer_tiles);

}  // namespace
}  // namespace syclone::nvidia
